package web

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

// invoiceFinder returns an invoice if the visitor may read it.
type invoiceFinder func(v *visit, number int64) (billing.Invoice, error)

func (s *site) tenantInvoice(v *visit, number int64) (billing.Invoice, error) {
	return s.Billing.Invoice(v.Context(), v.tenantID(), number)
}

func (s *site) keptInvoice(v *visit, number int64) (billing.Invoice, error) {
	return s.Billing.KeptInvoice(v.Context(), v.person.Account.ID, number)
}

func (s *site) anyInvoice(v *visit, number int64) (billing.Invoice, error) {
	return s.Billing.AnyInvoice(v.Context(), number)
}

func withInvoice(find invoiceFinder, send func(*fiber.Ctx, billing.Invoice) error) fiber.Handler {
	return func(c *fiber.Ctx) error {
		number, err := strconv.ParseInt(c.Params("number"), 10, 64)
		if err != nil {
			return fault.New(fault.NotFound, "invoice_not_found", "An invoice is known by its number.")
		}
		invoice, err := find(visitOf(c), number)
		if err != nil {
			return err
		}
		return send(c, invoice)
	}
}

func invoiceJSON(c *fiber.Ctx, invoice billing.Invoice) error { return c.JSON(invoice) }

func invoicePage(c *fiber.Ctx, invoice billing.Invoice) error {
	return render(c, views.Invoice(visitOf(c).page(), invoice, strings.TrimSuffix(c.Path(), "/")+"/csv"))
}

func invoiceCSV(c *fiber.Ctx, invoice billing.Invoice) error {
	return sendInvoices(c, fmt.Sprintf("invoice-%d.csv", invoice.Number), invoice)
}

func sendInvoices(c *fiber.Ctx, filename string, invoices ...billing.Invoice) error {
	out := stream{c: c, mediaType: "text/csv; charset=utf-8", filename: filename}
	return out.end(billing.WriteCSV(out, invoices...))
}
