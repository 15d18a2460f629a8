package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strings"
)

// Repository is a ref of a git repository. Its fields are already validated.
type Repository struct {
	URL string
	// Ref is a branch, a tag, a commit or a full ref. Empty means the default branch.
	Ref   string
	Login *Login
}

// findCommit prints the commit of $1. A clone has every branch and tag, and anything else is asked for.
const findCommit = `for name in "refs/tags/$1" "refs/remotes/origin/$1" "$1"; do git rev-parse -q --verify "$name^{commit}" && exit; done
git fetch -q origin "$1" && git rev-parse -q --verify 'FETCH_HEAD^{commit}'`

// switchTo checks out the commit $1, on the branch $2 or the default one if there is such a branch.
const switchTo = `branch=${2:-$(git symbolic-ref -q --short HEAD || true)}
if git rev-parse -q --verify "refs/remotes/origin/$branch" >/dev/null && [ "$branch" != HEAD ]; then git checkout -qf -B "$branch" "$1"; else git checkout -qf --detach "$1"; fi
git submodule update --init --recursive`

var (
	commitID  = regexp.MustCompile(`^(?:[0-9a-f]{40}|[0-9a-f]{64})$`)
	gitError  = regexp.MustCompile(`(?m)^fatal: (.{1,300})`)
	gitDenied = regexp.MustCompile(`could not read Username|Authentication failed|returned error: 40[13]`)
)

// checkOut clones a repository with its history into dir, at its locked commit. It locks one that has none.
func (w *workshop) checkOut(ctx context.Context, repository Repository, dir string, locker *Locker) (commit string, err error) {
	address, err := url.Parse(repository.URL)
	if err != nil {
		return "", err
	}
	if err := w.allow(ctx, address, repository.Login); err != nil {
		return "", err
	}
	w.env["GIT_TERMINAL_PROMPT"], w.env["GIT_ALLOW_PROTOCOL"] = "0", "http:https"
	if login := repository.Login; login != nil {
		// Hosts that take a token as the password accept any user beside it.
		w.configureGit("http.https://"+address.Host+"/.extraHeader", "Authorization: Basic "+login.basic("x-access-token"))
	}
	w.job.Step("Cloning %s", repository.URL)
	if _, err := w.run(ctx, "Cloning "+repository.URL, "git", "clone", "--no-checkout", "--", repository.URL, dir); err != nil {
		return "", explainClone(err, repository, address)
	}
	inside := *w
	inside.dir, inside.env = dir, maps.Clone(w.env)
	locked := locker.commitOf(repository)
	printed, err := inside.capture(ctx, "Finding the commit", "sh", "-c", findCommit, "git", cmp.Or(locked, repository.Ref, "HEAD"))
	if failure, ok := errors.AsType[*Failure](err); ok && w.box.Ended() == nil {
		switch {
		case locked != "":
			failure.Reason = fmt.Sprintf("%s no longer has the locked commit %s. Give it another ref.", repository.URL, locked)
		case repository.Ref == "":
			failure.Reason = fmt.Sprintf("%s is empty, or has no default branch. Give it a ref.", repository.URL)
		default:
			failure.Reason = fmt.Sprintf("%s has no branch, tag or commit named %s.", repository.URL, repository.Ref)
		}
	}
	if err != nil {
		return "", err
	}
	if commit = strings.TrimSpace(printed); !commitID.MatchString(commit) || locked != "" && commit != locked {
		return "", Failf("git gave %.100q for the commit of %s.", commit, repository.URL)
	}
	if locked == "" {
		locker.Lock.Git = append(locker.Lock.Git, Checkout{repository.URL, repository.Ref, commit})
		if err := locker.Save(locker.Lock); err != nil {
			return "", err
		}
	}
	w.job.Step("Checking out the commit %s", commit)
	_, err = inside.run(ctx, "Checking out "+repository.URL, "sh", "-ec", switchTo, "git", commit, repository.Ref)
	return commit, err
}

func explainClone(err error, repository Repository, address *url.URL) error {
	failure, ok := errors.AsType[*Failure](err)
	if !ok {
		return err
	}
	switch match := gitError.FindStringSubmatch(failure.Stderr); {
	case len(failure.Blocked) > 0:
		failure.Reason = fmt.Sprintf("Cloning %s failed, because the build was refused %s. A private address must be opened by the operator, and any other host than the repository's own must be allowed.",
			repository.URL, strings.Join(failure.Blocked, ", "))
	case gitDenied.MatchString(failure.Stderr) && repository.Login == nil:
		failure.Reason = fmt.Sprintf("%s is private, or does not exist. For a private one, store a token as a secret with the host %s, and name it in login.", repository.URL, Target(address))
	case gitDenied.MatchString(failure.Stderr):
		failure.Reason = fmt.Sprintf("%s refused the login in the secret %s.", address.Host, repository.Login.Credential.Secret)
	case match != nil:
		failure.Reason = fmt.Sprintf("Cloning %s failed: %s.", repository.URL, strings.TrimRight(match[1], ".\r"))
	}
	return err
}
