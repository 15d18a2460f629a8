// Package auth knows who is asking. It has the guards for keys and for people, the pages that
// sign a person in and keep their account, those where a user connects a secret, and the OAuth server. No other package reads a
// cookie or a bearer token.
//
// The OAuth server is our own, and not fosite or zitadel/oidc. It has one flow and no client secrets, and most
// of its code is what MCP adds to that: resources, registration and metadata documents. A consent becomes an
// API key, so it needs no store, scopes or revocation of its own.
package auth

import (
	"bulkhead/web/invoices"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Routes adds every route of the package. Order matters: a guard applies to the routes below it.
func Routes(app visit.Router, cfg site.Config) {
	var (
		clients = newClients(cfg)
		oauth   = oauthServer{clients, cfg.Issuer, newManagedGrants(cfg)}
		people  = People{cfg.Accounts, cfg.Driver, cfg.OpenSignUp, cfg.SSO}
		signIn  = signInPages{cfg.Accounts, cfg.OpenSignUp, cfg.SSO, cfg.Teams, people}
		own     = accountPages{cfg.Accounts, cfg.Billing, cfg.SSO, cfg.Tenants}
		consent = consentPages{clients, cfg.Issuer, cfg.Policy, cfg.Servers.Routes, cfg.Toolsets, people}
		connect = connectPages{cfg.Issuer, cfg.Servers.Live, cfg.Tenants, cfg.Vault, people}
		invoice = invoices.NewFinder(cfg)
	)
	app.Get("/.well-known/oauth-authorization-server", oauth.oauthMetadata)
	app.Post("/oauth/register", asOAuth, oauth.oauthRegister)
	app.Post("/oauth/token", asOAuth, oauth.oauthToken)
	app.Post("/oauth/revoke", asOAuth, visit.Form(oauth.oauthRevoke))

	app.Get("/setup", signIn.setupPage)
	app.Post("/setup", visit.Form(signIn.setup))
	app.Get("/sign-in", signIn.signInPage)
	app.Post("/sign-in", visit.Form(signIn.signIn))
	app.Get("/sign-in/sso", signIn.requireSSO, signIn.startSSO)
	app.Get(ssoCallback, signIn.requireSSO, signIn.finishSSO)
	app.Get("/sign-up", signIn.requireOpenSignUp, signIn.signUpPage)
	app.Post("/sign-up", signIn.requireOpenSignUp, visit.Form(signIn.signUp))
	app.Get("/join", signIn.joinPage)
	app.Post("/join", visit.Form(signIn.join))
	app.Get("/reset-password", signIn.resetPage)
	app.Post("/reset-password", visit.Form(signIn.reset))

	app.Post("/sign-out", people.Require, own.signOut)
	app.Get("/oauth/authorize", people.Require, consent.consentPage)
	app.Post("/oauth/authorize", people.Require, consent.consent)

	app.Get("/connect/:tenant/:secret", connect.asUser(connect.page))
	app.Post("/connect/:tenant/:secret", RequireOrigin, connect.asUser(connect.connect))
	app.Post("/connect/:tenant/:secret/disconnect", RequireOrigin, connect.asUser(connect.disconnect))
	app.Get("/connect/:tenant/:secret/callback", connect.asUser(connect.finish))
	app.Post("/connect/:tenant/:secret/vouch", visit.Form(connect.vouch))
	app.Get("/connect/:tenant/:secret/client.json", clientMetadata)

	account := app.Group("/account", people.Require)
	account.Get("/", own.accountPage)
	account.Post("/password", visit.Form(own.changePassword))
	account.Post("/connections/:id/revoke", own.disconnect)
	account.Get("/invoices/:number", invoices.Route(invoice.Kept, invoices.Page))
	account.Get("/invoices/:number/csv", invoices.Route(invoice.Kept, invoices.CSV))
	account.Get("/sso", signIn.requireSSO, signIn.startSSO)
	account.Post("/sign-ins/:id/end", own.endSignIn)
	account.Post("/sign-out-everywhere", own.signOutEverywhere)
}
