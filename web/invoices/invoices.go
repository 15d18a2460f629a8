// Package invoices sends an invoice as a page, JSON or CSV, to someone who may read it.
package invoices

import (
	"fmt"
	"strconv"
	"strings"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/views"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// invoiceFinder returns an invoice if the visitor may read it.
type invoiceFinder func(v *visit.Visit, number int64) (billing.Invoice, error)

// Finder returns an invoice if the visitor may read it.
type Finder struct{ billing *billing.Service }

// NewFinder takes its services from cfg.
func NewFinder(cfg site.Config) Finder { return Finder{cfg.Billing} }

// OfTenant finds one of the visit's tenant.
func (h Finder) OfTenant(v *visit.Visit, number int64) (billing.Invoice, error) {
	return h.billing.Invoice(v.Context(), v.TenantID(), number)
}

// Kept finds one of a deleted tenant that the person owned.
func (h Finder) Kept(v *visit.Visit, number int64) (billing.Invoice, error) {
	return h.billing.KeptInvoice(v.Context(), v.Person.Account.ID, number)
}

// Any is for the operator.
func (h Finder) Any(v *visit.Visit, number int64) (billing.Invoice, error) {
	return h.billing.AnyInvoice(v.Context(), number)
}

// Route returns the handler that finds the invoice of a route's number, and sends it.
func Route(find invoiceFinder, send func(*visit.Visit, billing.Invoice) error) visit.Handler {
	return func(v *visit.Visit) error {
		number, err := strconv.ParseInt(v.Params("number"), 10, 64)
		if err != nil {
			return fault.New(fault.NotFound, "invoice_not_found", "An invoice is known by its number.")
		}
		invoice, err := find(v, number)
		if err != nil {
			return err
		}
		return send(v, invoice)
	}
}

// JSON sends an invoice as the API describes it.
func JSON(v *visit.Visit, invoice billing.Invoice) error { return v.JSON(invoice) }

// Page shows an invoice.
func Page(v *visit.Visit, invoice billing.Invoice) error {
	return v.Render(views.Invoice(v.Page(), invoice, strings.TrimSuffix(v.Path(), "/")+"/csv"))
}

// CSV sends an invoice as a file.
func CSV(v *visit.Visit, invoice billing.Invoice) error {
	return SendCSV(v, fmt.Sprintf("invoice-%d.csv", invoice.Number), invoice)
}

// SendCSV sends invoices as one file.
func SendCSV(v *visit.Visit, filename string, invoices ...billing.Invoice) error {
	out := visit.Stream{Visit: v, MediaType: "text/csv; charset=utf-8", Filename: filename}
	return out.End(billing.WriteCSV(out, invoices...))
}
