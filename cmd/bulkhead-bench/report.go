package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// times are what one contender took.
type times []time.Duration

// ms returns a percentile by nearest rank, in milliseconds.
func (t times) ms(p int) float64 {
	return slices.Sorted(slices.Values(t))[(p*len(t)+99)/100-1].Seconds() * 1000
}

// verdict is a figure against its target, which is a most unless atLeast is set.
type verdict struct {
	measure     string
	got, target float64
	unit        string
	atLeast     bool
}

// load is the share of its target that a figure takes. Over 1 is a miss.
func (v verdict) load() float64 {
	if v.atLeast {
		return v.target / v.got
	}
	if v.got == 0 {
		return 0 // It meets a target of none too.
	}
	return v.got / v.target
}

func (v verdict) goal() string {
	return fmt.Sprintf("%s %g%s", map[bool]string{false: "≤", true: "≥"}[v.atLeast], v.target, v.unit)
}

type report struct {
	to        io.Writer
	noTargets bool
	verdicts  []verdict
}

// say writes to a terminal or a pipe, whose failure nobody could be told of.
func (r *report) say(format string, args ...any) { _, _ = fmt.Fprintf(r.to, format+"\n", args...) }

// table prints rows whose cells are separated by tabs.
func (r *report) table(title string, rows ...string) {
	r.say("\n%s\n", title)
	table := tabwriter.NewWriter(r.to, 0, 0, 3, ' ', 0)
	_, _ = io.WriteString(table, strings.Join(rows, "\n")+"\n")
	_ = table.Flush()
}

// percentiles prints each contender's median and one more percentile.
func (r *report) percentiles(title string, p int, contenders []*contender) {
	rows := []string{fmt.Sprintf("\tp50\tp%d\tsamples", p)}
	for _, c := range contenders {
		rows = append(rows, fmt.Sprintf("%s\t%.2f ms\t%.2f ms\t%d", c.name, c.times.ms(50), c.times.ms(p), len(c.times)))
	}
	r.table(title, rows...)
}

func (r *report) atMost(measure string, ratio, target float64) {
	r.verdicts = append(r.verdicts, verdict{measure: measure, got: ratio, target: target, unit: "×"})
}

// summary prints every verdict, and returns an error for each missed target.
func (r *report) summary() (missed error) {
	rows := []string{"\tmeasured\ttarget\t"}
	for _, v := range r.verdicts {
		word := "met"
		if r.noTargets {
			word = "doesn't apply"
		} else if met := v.load() <= 1; !met {
			word, missed = "MISSED", errors.Join(missed, fmt.Errorf("%s is %.3g%s, and the target is %s", v.measure, v.got, v.unit, v.goal()))
		}
		rows = append(rows, fmt.Sprintf("%s\t%.3g%s\t%s\t%s", v.measure, v.got, v.unit, v.goal(), word))
	}
	r.table("Targets", rows...)
	return missed
}

// drawChart gives each verdict a bar, on a scale where every target is at the same line.
func drawChart(verdicts []verdict) []byte {
	const left, unit, row, top = 390.0, 200.0, 22, 34
	height := top + row*len(verdicts) + 8
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="12">`+"\n"+
		`<rect width="100%%" height="100%%" fill="#fff"/><text x="%g" y="18" text-anchor="middle">target: a bar that ends before this line meets it</text>`+"\n", height, left+unit)
	for i, v := range verdicts {
		y, color := top+row*i, "#0f6e84"
		if v.load() > 1 {
			color = "#b3261e"
		}
		svg = fmt.Appendf(svg, `<text x="%g" y="%d" text-anchor="end">%s</text><rect x="%g" y="%d" width="%.0f" height="14" fill="%s"/><text x="760" y="%d">%.3g%s (%s)</text>`+"\n",
			left-8, y+11, html.EscapeString(v.measure), left, y, unit*min(v.load(), 1.8), color, y+11, v.got, v.unit, v.goal())
	}
	return fmt.Appendf(svg, `<path d="M%g 24V%d" stroke="#161b20" stroke-dasharray="4 3"/></svg>`+"\n", left+unit, height-4)
}
