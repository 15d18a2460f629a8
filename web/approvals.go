package web

import (
	"encoding/json"

	"github.com/gofiber/fiber/v2"

	"bulkhead/approval"
	"bulkhead/views"
)

// The API only reads approvals. Deciding takes a person's cookie, so that no key,
// and so no model that holds one, can approve a call.

const inboxSize, historySize = 50, 20

type approvalReply struct {
	approval.Approval
	Args json.RawMessage `json:"args"`
}

func (s *site) apiListApprovals(c *fiber.Ctx) error {
	v := visitOf(c)
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	query := approval.Query{After: c.Query("cursor"), Limit: limit + 1}
	if status := c.Query("status"); status != "" {
		query.Statuses = []approval.Status{approval.Status(status)}
	}
	found, err := s.Approvals.List(v.Context(), v.tenantID(), query)
	if err != nil {
		return err
	}
	var items []approvalReply
	next, size := "", 0
	for _, a := range found {
		if len(items) == limit || size > 8*approval.MaxArgumentsBytes {
			next = items[len(items)-1].ID
			break
		}
		items, size = append(items, approvalReply{a, json.RawMessage(a.Arguments)}), size+len(a.Arguments)
	}
	return sendList(c, items, next)
}

func (s *site) apiGetApproval(c *fiber.Ctx) error {
	v := visitOf(c)
	a, err := s.Approvals.Get(v.Context(), v.tenantID(), c.Params("approval"))
	if err != nil {
		return err
	}
	return c.JSON(approvalReply{a, json.RawMessage(a.Arguments)})
}

// countApprovals puts the number that wait on every page's tab.
func (s *site) countApprovals(c *fiber.Ctx) (err error) {
	v := visitOf(c)
	if v.frame.Pending, err = s.Approvals.CountPending(v.Context(), v.tenantID()); err != nil {
		return err
	}
	return c.Next()
}

// decider lets a person approve their own calls if the policy does, or if nobody else could.
func (s *site) decider(v *visit) (approval.Decider, error) {
	others, err := s.teams.HasOtherApprover(v.Context(), v.tenantID(), v.person.Account.ID)
	return approval.Decider{Account: v.person.Account, MayApproveOwn: err == nil && !others || s.Policy.Current(v.tenantID()).AllowsSelfApproval()}, err
}

func (s *site) approvalsPage(c *fiber.Ctx) (err error) {
	v := visitOf(c)
	var inbox views.Inbox
	if inbox.Decider, err = s.decider(v); err != nil {
		return err
	}
	// Oldest first, so that a new call never moves the button under a pointer.
	inbox.Pending, err = s.Approvals.List(v.Context(), v.tenantID(), approval.Query{
		Statuses: []approval.Status{approval.Pending}, OldestFirst: true, Limit: inboxSize, ArgumentsUpTo: views.InboxArgumentsBytes,
	})
	if err != nil {
		return err
	}
	inbox.Past, err = s.Approvals.List(v.Context(), v.tenantID(), approval.Query{
		Statuses: []approval.Status{approval.Approved, approval.Rejected, approval.Expired}, Limit: historySize, ArgumentsUpTo: 1,
	})
	if err != nil {
		return err
	}
	return render(c, views.Approvals(v.page(), inbox))
}

func (s *site) approvalPage(c *fiber.Ctx) error {
	v := visitOf(c)
	a, err := s.Approvals.Get(v.Context(), v.tenantID(), c.Params("approval"))
	if err != nil {
		return err
	}
	by, err := s.decider(v)
	if err != nil {
		return err
	}
	return render(c, views.Approval(v.page(), a, by))
}

func (s *site) approveCall(c *fiber.Ctx) error { return s.decide(c, true, "approved") }

func (s *site) rejectCall(c *fiber.Ctx) error { return s.decide(c, false, "rejected") }

func (s *site) decide(c *fiber.Ctx, approve bool, notice string) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	by, err := s.decider(v)
	if err != nil {
		return err
	}
	if err := s.Approvals.Decide(v.Context(), v.tenantID(), c.Params("approval"), approve, by, values.Get("note")); err != nil {
		return err
	}
	if v.fromHTMX() {
		return render(c, views.Decided(notices[notice]))
	}
	// Not to the list, where the next call would take this one's place under the pointer.
	return redirect(c, v.frame.Path("/approvals/"+c.Params("approval")+"?done="+notice))
}
