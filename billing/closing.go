package billing

import (
	"context"

	"bulkhead/internal/fault"
)

// lastMonths are those that may have no invoice yet.
func (s *Service) lastMonths() []Month {
	month := MonthOf(s.now())
	return []Month{month.Add(-1), month}
}

// LastBills are the invoices that IssueLast would issue now. They have no numbers.
func (s *Service) LastBills(ctx context.Context, tenantID string) (bills []Invoice, err error) {
	if err := s.Settle(ctx); err != nil {
		return nil, err
	}
	for _, month := range s.lastMonths() {
		issued, err := s.invoiceOf(ctx, tenantID, month)
		if err != nil {
			return nil, err
		}
		bill, err := s.draft(ctx, tenantID, month)
		if err != nil {
			return nil, err
		}
		if issued == nil && bill != nil {
			bills = append(bills, *bill)
		}
	}
	return bills, nil
}

// IssueLast issues all that a tenant owes, before it is deleted, and lets its owners keep its
// invoices. The last is for what Usage shows, with the month's whole fee.
func (s *Service) IssueLast(ctx context.Context, tenantID string) error {
	err := s.IssueDue(ctx)
	for _, month := range s.lastMonths() {
		if err == nil {
			err = s.issue(ctx, tenantID, month)
		}
	}
	if err == nil {
		_, err = s.db.Exec(ctx, `INSERT INTO kept_invoices SELECT account_id, number FROM team_roles, invoices
			WHERE tenant_id = $1 AND role = 'owner' AND issued_to = $1 ON CONFLICT DO NOTHING`, tenantID)
	}
	return err
}

// CheckOpen refuses a tenant whose deletion got as far as its last invoice, since no invoice would have its further usage.
func (s *Service) CheckOpen(ctx context.Context, tenantID string) error {
	last, err := s.invoiceOf(ctx, tenantID, MonthOf(s.now()))
	if last != nil {
		return fault.New(fault.Conflict, "tenant_closed", "This tenant is partly deleted, and has had its last invoice, no. %d. Delete it again.", last.Number)
	}
	return err
}

// KeptInvoices are those of the deleted tenants that a person owned, newest first and without their shares.
func (p *Plans) KeptInvoices(ctx context.Context, accountID string) ([]Invoice, error) {
	return p.invoices(ctx, `SELECT document - 'shares' FROM invoices JOIN kept_invoices ON invoice = number WHERE account_id = $1 ORDER BY number DESC`, accountID)
}

// KeptInvoice returns one of them.
func (p *Plans) KeptInvoice(ctx context.Context, accountID string, number int64) (Invoice, error) {
	return p.numbered(ctx, number, `SELECT document FROM invoices JOIN kept_invoices ON invoice = number WHERE number = $1 AND account_id = $2`, accountID)
}
