package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/cli/browser"
	"github.com/spf13/cobra"
	"golang.org/x/oauth2"
)

const loginTimeout = 10 * time.Minute

func loginCommand() *cobra.Command {
	var address, tenant string
	var noBrowser bool
	cmd := &cobra.Command{Use: "login [URL]", Short: "Sign in through the browser, so that the other commands need no key", Args: cobra.MaximumNArgs(1)}
	cmd.Flags().StringVar(&address, "url", "", "the dashboard's address (default: that of the last login, or "+defaultURL+")")
	cmd.Flags().StringVar(&tenant, "tenant", "", "the tenant to sign in to (default: the browser asks)")
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "only print the link")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		address = append(args, address)[0]
		if last, _ := findLogin("", ""); last != nil {
			address = cmp.Or(address, last.URL)
		}
		if address = cmp.Or(address, defaultURL); !strings.Contains(address, "://") {
			address = "https://" + address
		}
		l := &login{URL: originOf(address), Made: time.Now()}
		if l.URL == "" {
			return fmt.Errorf("%q is not an address such as https://mcp.example.com", address)
		}
		if err := l.checkServer(cmd.Context()); err != nil {
			return err
		}
		if l.Token, err = l.authorize(cmd, tenant, noBrowser); err != nil {
			return err
		}
		if l.Tenant, err = (&API{url: l.URL, key: l.Token.AccessToken}).callerTenant(cmd.Context()); err != nil {
			return err
		}
		earlier, _ := findLogin(l.URL, l.Tenant)
		if err := l.save(); err != nil {
			return errors.Join(err, l.revoke(cmd.Context()))
		}
		say(cmd.OutOrStdout(), "Signed in to %s at %s.", l.Tenant, l.URL)
		if os.Getenv("BULKHEAD_API_KEY") != "" {
			say(cmd.ErrOrStderr(), "BULKHEAD_API_KEY is set, and is used in place of this login until you unset it.")
		}
		if earlier != nil && earlier.revoke(cmd.Context()) != nil {
			say(cmd.ErrOrStderr(), "The earlier login could not be ended. Disconnect it under Account in the dashboard.")
		}
		return nil
	}
	return cmd
}

// checkServer finds a wrong address before a browser is sent there.
func (l *login) checkServer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	return (&API{url: l.URL, key: "none"}).Do(ctx, http.MethodGet, "/openapi.json", nil, nil)
}

// authorize is RFC 8252's flow: the browser brings a code to a port on loopback.
func (l *login) authorize(cmd *cobra.Command, tenant string, noBrowser bool) (*oauth2.Token, error) {
	listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	state, verifier, answers := rand.Text(), oauth2.GenerateVerifier(), make(chan url.Values, 1)
	take := func(answer url.Values) (ours bool) {
		if ours = answer.Get("state") == state; ours {
			select {
			case answers <- answer:
			default:
			}
		}
		return ours
	}
	server := &http.Server{ReadHeaderTimeout: tokenTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !take(r.URL.Query()) {
			http.Error(w, "This is not the answer that bulkhead login waits for.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "You can close this tab, and go back to the terminal.\n")
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { // The browser gets its page, but its idle connections are not waited for.
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
	}()

	ctx, config := l.oauth(cmd.Context())
	config.RedirectURL = "http://" + listener.Addr().String() + "/login"
	link := config.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("tenant", tenant))
	say(cmd.ErrOrStderr(), "Sign in at:\n\n%s\n\nIf the browser is on another computer, it ends at a page that can't load. Paste that page's address here.", link)
	if !noBrowser {
		browser.Stdout, browser.Stderr = io.Discard, io.Discard
		go func() { _ = browser.OpenURL(link) }() // The link has been printed.
	}
	go func() {
		for lines := bufio.NewScanner(cmd.InOrStdin()); lines.Scan(); {
			if pasted, err := url.Parse(strings.TrimSpace(lines.Text())); err != nil || !take(pasted.Query()) {
				say(cmd.ErrOrStderr(), "That is not the address, which starts with %s?", config.RedirectURL)
			}
		}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(loginTimeout):
		return nil, fmt.Errorf("nobody signed in within %.0f minutes", loginTimeout.Minutes())
	case answer := <-answers:
		if answer.Get("code") == "" {
			return nil, errors.New("the login was denied in the browser")
		}
		// RFC 9207: a server that sent the browser on to another Bulkhead must not get that one's code.
		if issuer := originOf(answer.Get("iss")); issuer != l.URL {
			return nil, fmt.Errorf("the answer came from %q and not from %s: if that is your Bulkhead, sign in with its address", issuer, l.URL)
		}
		token, err := config.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(verifier))
		if err != nil {
			return nil, l.explain(err)
		}
		return token, nil
	}
}

func logoutCommand() *cobra.Command {
	var address, tenant string
	cmd := &cobra.Command{Use: "logout", Short: "End a login, here and at Bulkhead", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		l, err := findLogin(address, tenant)
		if errors.Is(err, errNoKey) {
			return errors.New("there is no such login on this computer")
		} else if err != nil {
			return err
		}
		path, err := l.path()
		if err = cmp.Or(err, os.Remove(path)); err != nil {
			return err
		}
		if err := l.revoke(cmd.Context()); err != nil {
			return fmt.Errorf("the login is gone from this computer, but Bulkhead was not told, so disconnect it under Account in the dashboard: %w", err)
		}
		say(cmd.OutOrStdout(), "Signed out of %s at %s.", l.Tenant, l.URL)
		return nil
	}}
	cmd.Flags().StringVar(&address, "url", "", "the dashboard's address (default: that of the last login)")
	cmd.Flags().StringVar(&tenant, "tenant", "", "the tenant (default: that of the last login)")
	return cmd
}
