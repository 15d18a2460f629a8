package dashboard

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

type teamPages struct {
	sso     *tenants.SSO
	teams   *tenants.Teams
	tenants *tenants.Store
}

func (h teamPages) teamPage(v *visit.Visit) error { return h.renderTeam(v, views.Team{}) }

func (h teamPages) renderTeam(v *visit.Visit, team views.Team) (err error) {
	if team.Members, err = h.teams.Members(v.Context(), v.TenantID()); err != nil {
		return err
	}
	if team.SSO = h.sso != nil; v.Frame.Manages() {
		if team.Invitations, err = h.teams.Invitations(v.Context(), v.TenantID()); err != nil {
			return err
		}
		if team.KeyHolders, err = h.tenants.KeyHolders(v.Context(), v.TenantID()); err != nil {
			return err
		}
		if team.Removed, err = h.teams.Removed(v.Context(), v.TenantID()); err != nil {
			return err
		}
		if team.Groups, err = h.teams.GroupRoles(v.Context(), v.TenantID()); err != nil {
			return err
		}
	}
	frame := v.Page()
	frame.Address = frame.Path("/team")
	return v.Render(views.TeamPage(frame, team))
}

func (h teamPages) invite(v *visit.Visit, values url.Values) error {
	token, err := h.teams.Invite(v.Context(), v.TenantID(), v.Person.Account.ID, values.Get("email"), tenants.MemberRole(values.Get("role")))
	if err != nil {
		team := views.Team{Invite: forms.Typed(values, "email", "role")}
		v.Refuse(&team.Invite, err)
		return h.renderTeam(v, team)
	}
	// No redirect: the link would have to be kept somewhere to survive one.
	return h.renderTeam(v, views.Team{Link: v.Origin() + "/join?token=" + token, LinkFor: values.Get("email")})
}

func (h teamPages) withdrawInvitation(v *visit.Visit) error {
	if err := h.teams.Withdraw(v.Context(), v.TenantID(), v.Person.Account.ID, v.Params("id")); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/team?done=withdrawn"))
}

func (h teamPages) setRole(v *visit.Visit, accountID string, role tenants.MemberRole) error {
	was, err := h.teams.SetRole(v.Context(), v.TenantID(), v.Person.Account.ID, accountID, role)
	v.ChangeDetail = fmt.Sprintf("%s had the role %s.", was.Email, was.Role)
	return err
}

func (h teamPages) changeRole(v *visit.Visit, values url.Values) (err error) {
	if values.Get("role") == "" {
		return fault.BadField("role", "Choose a role.")
	}
	defer v.LockEdits()()
	members, err := h.teams.Members(v.Context(), v.TenantID())
	if i := slices.IndexFunc(members, func(m tenants.Member) bool { return m.AccountID == v.Params("id") }); i >= 0 {
		err = forms.Merge(values, map[string]string{"role": string(members[i].Role)})
	}
	if err != nil {
		return forms.ReloadInstead(err)
	}
	if err := h.setRole(v, v.Params("id"), tenants.MemberRole(values.Get("role"))); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/team?done=team"))
}

func (h teamPages) removalPage(v *visit.Visit) error {
	members, err := h.teams.Members(v.Context(), v.TenantID())
	if err != nil {
		return err
	}
	i := slices.IndexFunc(members, func(m tenants.Member) bool { return m.AccountID == v.Params("id") })
	if i < 0 {
		return fault.New(fault.NotFound, "member_not_found", "That person is not in this team.")
	}
	keys, err := h.tenants.KeysHandedTo(v.Context(), v.TenantID(), members[i].AccountID)
	if err != nil {
		return err
	}
	return v.Render(views.Removal(v.Frame, members[i], keys))
}

func (h teamPages) removeMember(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	keys, err := h.tenants.KeysHandedTo(v.Context(), v.TenantID(), v.Params("id"))
	if err != nil {
		return err
	}
	// The removal comes first, so that a refused one revokes nothing.
	if err := h.setRole(v, v.Params("id"), ""); err != nil {
		return err
	}
	for _, key := range keys {
		if !slices.Contains(values["revoke"], key.ID) {
			continue
		}
		if err := h.tenants.RevokeKey(context.WithoutCancel(v.Context()), v.TenantID(), key.ID); err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
		v.ChangeDetail += fmt.Sprintf(" The key %q was revoked.", key.Name)
	}
	return v.Redirect(v.Frame.Path("/team?done=team"))
}

func (h teamPages) readmitMember(v *visit.Visit) error {
	email, err := h.teams.Readmit(v.Context(), v.TenantID(), v.Person.Account.ID, v.Params("id"))
	if err != nil {
		return err
	}
	v.ChangeDetail = "The groups of " + email + " count again."
	return v.Redirect(v.Frame.Path("/team?done=team"))
}

func (h teamPages) leaveTeam(v *visit.Visit) error {
	if err := h.setRole(v, v.Person.Account.ID, ""); err != nil {
		return err
	}
	return v.Redirect("/")
}

func (h teamPages) mapGroup(v *visit.Visit, values url.Values) (err error) {
	defer v.LockEdits()()
	groups, err := h.teams.GroupRoles(v.Context(), v.TenantID())
	if err != nil {
		return err
	}
	var stored tenants.GroupRole
	if i := slices.IndexFunc(groups, func(g tenants.GroupRole) bool { return g.Name == strings.TrimSpace(values.Get("group")) }); i >= 0 {
		stored = groups[i]
	}
	switch {
	case values.Has(views.SeenInput):
		if err := forms.Merge(values, map[string]string{"group_role": string(stored.Role)}); err != nil {
			return forms.ReloadInstead(err)
		}
	case stored.Role != "" && values.Get("group_role") != "":
		err = fault.BadField("group", "This group already has the role %s. Change that in its row.", stored.Role)
	}
	if err == nil {
		err = h.teams.SetGroupRole(v.Context(), v.TenantID(), v.Person.Account.ID, values.Get("group"), tenants.MemberRole(values.Get("group_role")))
	}
	if err != nil {
		team := views.Team{Mapping: forms.Typed(values, "group", "group_role")}
		v.Refuse(&team.Mapping, err)
		return h.renderTeam(v, team)
	}
	return v.Redirect(v.Frame.Path("/team?done=team"))
}
