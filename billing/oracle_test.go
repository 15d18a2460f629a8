package billing

// oracle prices one tenant's tool calls and fees in a month of 30 days, by docs/operate/billing.md.
// It keeps a running account, event by event, and uses nothing else of this package.
type oracle struct {
	// now is in milliseconds from the month's start.
	now int64
	offer
	// earned is allowance times milliseconds, for the time that has passed.
	earned, included int64
	// over counts the calls that are charged under the present offer, whose fee began at feeSince.
	over, feeSince int64
	closedCalls    int64
	closedFees     int64
}

type offer struct {
	plan                       string
	subscribed, priced         bool
	fee, allowance, price, per int64
}

const oracleMonth = 30 * 24 * 3600 * 1000

func nearest(a, b int64) int64 { return (2*a + b) / (2 * b) }

func upward(a, b int64) int64 { return (a + b - 1) / b }

func feeBetween(fee, from, to int64) int64 {
	return nearest(fee*(nearest(to*1e6, oracleMonth)-nearest(from*1e6, oracleMonth)), 1e6)
}

func (o *oracle) wait(ms int64) { o.now, o.earned = o.now+ms, o.earned+o.allowance*ms }

func (o *oracle) allowed(allowance int64) int64 {
	return upward(o.earned+allowance*(oracleMonth-o.now), oracleMonth)
}

func (o *oracle) call() {
	switch {
	case !o.priced:
	case o.included < o.allowed(o.allowance):
		o.included++
	default:
		o.over++
	}
}

func (o *oracle) change(next offer) {
	if next == o.offer {
		return
	}
	o.closedCalls, o.over = o.calls(), 0
	moves := next.plan != o.plan || next.subscribed != o.subscribed
	if moves || next.fee != o.fee {
		o.closedFees, o.feeSince = o.closedFees+feeBetween(o.fee, o.feeSince, o.now), o.now
	}
	if ahead := o.included - o.allowed(next.allowance); moves && o.subscribed && ahead > 0 && o.allowance > 0 && o.fee > 0 {
		longer := min(upward(ahead*oracleMonth, o.allowance), oracleMonth-o.now)
		o.closedFees += feeBetween(o.fee, o.now, o.now+longer)
		o.earned += o.allowance * longer
	}
	o.offer = next
}

func (o *oracle) calls() int64 { return o.closedCalls + nearest(o.over*o.price, max(o.per, 1)) }

func (o *oracle) total() int64 {
	return o.calls() + o.closedFees + feeBetween(o.fee, o.feeSince, oracleMonth)
}
