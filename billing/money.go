package billing

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/currency"
)

// maxAmount bounds a line, so that sums of them are exact in any JSON reader.
const maxAmount = 1e13

// Currency is an ISO 4217 code in lower case. Money is counted in its minor unit, such as cents.
type Currency string

// defaultCurrency is that of a plan that names none, and of an installation with no plans.
const defaultCurrency Currency = "usd"

func (c Currency) digits() int {
	unit, err := currency.ParseISO(string(c))
	if err != nil {
		return 2
	}
	digits, _ := currency.Standard.Rounding(unit)
	return digits
}

// Decimal writes an amount in the major unit, such as 12.50.
func (c Currency) Decimal(amount int64) string {
	digits := c.digits()
	text := fmt.Sprintf("%0*d", digits+1, amount)
	if digits == 0 {
		return text
	}
	return text[:len(text)-digits] + "." + text[len(text)-digits:]
}

// Major is an amount in the major unit, for a chart.
func (c Currency) Major(amount int64) float64 { return float64(amount) / math.Pow10(c.digits()) }

// Code is the currency as people write it.
func (c Currency) Code() string { return strings.ToUpper(string(c)) }

// Format writes an amount for people, such as 12.50 USD.
func (c Currency) Format(amount int64) string {
	return strings.TrimSpace(c.Decimal(amount) + " " + c.Code())
}

var decimal = regexp.MustCompile(`^(\d{1,10})(?:\.(\d*))?$`)

// Parse reads what Decimal writes.
func (c Currency) Parse(text string) (amount int64, ok bool) {
	parts, digits := decimal.FindStringSubmatch(text), c.digits()
	if parts == nil || len(parts[2]) > digits {
		return 0, false
	}
	amount, err := strconv.ParseInt(parts[1]+parts[2]+strings.Repeat("0", digits-len(parts[2])), 10, 64)
	return amount, err == nil
}

func whole(n int64) *big.Rat { return new(big.Rat).SetInt64(n) }

func product(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

func difference(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }

func larger(a, b *big.Rat) *big.Rat { return slices.MaxFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }

func smaller(a, b *big.Rat) *big.Rat { return slices.MinFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }

func roundDown(n *big.Rat) *big.Rat { return new(big.Rat).SetInt(new(big.Int).Div(n.Num(), n.Denom())) }

func roundUp(n *big.Rat) *big.Rat { return difference(whole(0), roundDown(difference(whole(0), n))) }

// round is the one place where money is rounded: to the nearest minor unit, halves up.
func round(amount *big.Rat) int64 {
	if amount.Cmp(whole(maxAmount)) > 0 {
		return maxAmount
	}
	raised := new(big.Rat).Add(amount, big.NewRat(1, 2))
	return new(big.Int).Quo(raised.Num(), raised.Denom()).Int64()
}

// apportion splits an amount by weight into parts that add up to it. The units that are
// left over go to the largest remainders.
func apportion(amount int64, weights []int64) []int64 {
	parts, total := make([]int64, len(weights)), new(big.Int)
	for _, weight := range weights {
		total.Add(total, big.NewInt(weight))
	}
	if amount == 0 || total.Sign() == 0 {
		return parts
	}
	left, order, rests := amount, make([]int, len(weights)), make([]big.Int, len(weights))
	for i, weight := range weights {
		part := new(big.Int).Mul(big.NewInt(amount), big.NewInt(weight))
		part.QuoRem(part, total, &rests[i])
		parts[i], order[i], left = part.Int64(), i, left-part.Int64()
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(rests[b].Cmp(&rests[a]), cmp.Compare(a, b)) })
	for _, i := range order[:left] {
		parts[i]++
	}
	return parts
}
