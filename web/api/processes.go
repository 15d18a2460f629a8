package api

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/web/visit"
)

// Processes serves the background processes of sandboxes that were made by API.
type Processes struct {
	onDemand *ondemand.Service
	commands Commands
}

// ProcessInput is sent to a process.
type ProcessInput struct {
	Stdin       string `json:"stdin"`
	StdinBase64 []byte `json:"stdin_base64"`
	Close       bool   `json:"close"`
}

// handleOf is 0, which no process has, for what is not a number.
func handleOf(v *visit.Visit) int {
	handle, _ := strconv.ParseUint(v.Params("process"), 10, 31)
	return int(handle)
}

// patienceOf reads how long a stream or a wait may last.
func patienceOf(v *visit.Visit) (time.Duration, error) {
	most := ondemand.MaxTimeout.Seconds()
	seconds, err := strconv.ParseFloat(v.Query("wait_seconds", strconv.Itoa(int(most))), 64)
	if inRange := seconds >= 0 && seconds <= most; err != nil || !inRange {
		return 0, fault.BadField("wait_seconds", "wait_seconds must be a number from 0 to %.0f.", most)
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

func (h Processes) start(v *visit.Visit) error {
	spec, err := sandboxRequest[ondemand.ProcessSpec](h.onDemand, v, visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	var started ondemand.Process
	_, err = h.commands.OnRecord(v, "sandbox/process", h.commands.masked(v, spec.Line, spec.Dir), func(begin func() error) (_ ondemand.Exit, err error) {
		started, err = h.onDemand.StartProcess(v.Context(), Caller(v), v.Params("id"), spec, begin)
		return ondemand.Exit{}, err
	})
	if err != nil {
		return err
	}
	v.Location(visit.APIPrefix + "/sandboxes/" + v.Params("id") + "/processes/" + strconv.Itoa(started.ID))
	return v.Status(http.StatusCreated).JSON(started)
}

func (h Processes) list(v *visit.Visit) error {
	return v.Answer(whole(h.onDemand.Processes(v.Context(), Caller(v), v.Params("id"))))
}

func (h Processes) get(v *visit.Visit) error {
	return v.Answer(h.onDemand.Process(v.Context(), Caller(v), v.Params("id"), handleOf(v)))
}

// processEvents sends a process's output.
type processEvents struct{ *events }

func (e processEvents) From(offset int64) error {
	e.begin()
	return e.send(map[string]int64{"offset": offset})
}

func (e processEvents) Print(stream string, text []byte, next int64) error {
	return e.send(map[string]any{stream: string(text), "offset": next})
}

func (h Processes) output(v *visit.Visit) error {
	offset, err := WholeNumber(v, "offset")
	if err != nil {
		return err
	}
	patience, err := patienceOf(v)
	if err != nil {
		return err
	}
	out := processEvents{newEvents(v)}
	last, err := h.onDemand.Follow(v.Context(), Caller(v), v.Params("id"), handleOf(v), offset, patience, out)
	return out.end(map[string]ondemand.Process{"process": last}, err)
}

// unheard drops a process's output.
type unheard struct{}

func (unheard) From(int64) error                  { return nil }
func (unheard) Print(string, []byte, int64) error { return nil }

func (h Processes) wait(v *visit.Visit) error {
	patience, err := patienceOf(v)
	if err != nil {
		return err
	}
	return v.Answer(h.onDemand.Follow(v.Context(), Caller(v), v.Params("id"), handleOf(v), math.MaxInt64, patience, unheard{}))
}

// write is not audited, as a command's input is not.
func (h Processes) write(v *visit.Visit) error {
	input, err := sandboxRequest[ProcessInput](h.onDemand, v, execBodyBytes)
	if err != nil {
		return err
	}
	if input.Stdin != "" && len(input.StdinBase64) > 0 {
		return fault.BadField("stdin", "Give stdin or stdin_base64, not both.")
	}
	v.ChangesNothing = true
	v.Status(http.StatusNoContent)
	return h.onDemand.Write(v.Context(), Caller(v), v.Params("id"), handleOf(v), append(input.StdinBase64, input.Stdin...), input.Close)
}

func (h Processes) signal(v *visit.Visit) error {
	request, err := sandboxRequest[struct {
		Signal *string `json:"signal"`
	}](h.onDemand, v, visit.MaxBodyBytes)
	if err != nil {
		return err
	}
	if v.ChangeDetail = "SIGTERM"; request.Signal != nil {
		v.ChangeDetail = *request.Signal
	}
	v.Status(http.StatusNoContent)
	return h.onDemand.Signal(v.Context(), Caller(v), v.Params("id"), handleOf(v), v.ChangeDetail)
}

func (h Processes) resize(v *visit.Visit) error {
	size, err := sandboxRequest[ondemand.TerminalSize](h.onDemand, v, visit.MaxBodyBytes)
	if err != nil {
		return err
	}
	v.ChangesNothing = true
	v.Status(http.StatusNoContent)
	return h.onDemand.Resize(v.Context(), Caller(v), v.Params("id"), handleOf(v), size)
}
