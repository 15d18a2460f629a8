package visit

import (
	"io"
	"net/http"
	"net/url"
	"regexp"

	"bulkhead/views"
)

// A refusal is shown on the page that the person came from, so that they keep their place. The
// bridge asks for that page again on their behalf, through the same guards as any request.

var returnablePage = regexp.MustCompile(`^/(t/|operator($|/)|account$)`)

// cameFrom returns a request for the page that led to this one, or nil if that is not one of ours.
func (v *Visit) cameFrom() *http.Request {
	from, err := url.Parse(v.Referer())
	if err != nil || from.Scheme+"://"+from.Host != v.Origin() || !returnablePage.MatchString(from.Path) || tooLong(from) {
		return nil
	}
	request := v.Clone(v.Context())
	request.Method, request.Body, request.ContentLength = http.MethodGet, http.NoBody, 0
	request.URL = &url.URL{Path: from.Path, RawQuery: from.RawQuery}
	return request
}

// showInPlace replaces the reply with that page, if it can be had.
func (b *bridge) showInPlace(v *Visit) {
	request := v.cameFrom()
	if request == nil {
		return
	}
	page := b.newVisit(noStream{}, request, views.Frame{Refusal: v.refusal, Address: request.URL.RequestURI()})
	reply := b.handle(page)
	if v.afterReply = append(v.afterReply, page.afterReply...); page.rendered && reply.StatusCode() == http.StatusOK {
		reply.SetStatusCode(v.reply.StatusCode())
		v.reply = reply
	}
}

// noStream refuses a reply that would leave as it is made, such as a download.
type noStream struct{}

func (noStream) Header() http.Header       { return http.Header{} }
func (noStream) WriteHeader(int)           {}
func (noStream) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
