package sandbox

import (
	"bufio"
	"fmt"
	"io"
)

// maxRehearsalBytes bounds the answers to a Template's Rehearsal.
const maxRehearsalBytes = 1 << 20

// Rehearse writes each request as a line, and reads a line after each. It leaves stdio at
// the start of a line.
func Rehearse(stdio io.ReadWriter, requests []string) (answers [][]byte, _ error) {
	lines := bufio.NewReader(io.LimitReader(stdio, maxRehearsalBytes))
	for len(answers) < len(requests) || lines.Buffered() > 0 {
		var line []byte
		var err error
		if len(answers) < len(requests) {
			_, err = io.WriteString(stdio, requests[len(answers)]+"\n")
		}
		if err == nil {
			line, err = lines.ReadBytes('\n')
		}
		if err != nil {
			return nil, fmt.Errorf("the server did not answer its rehearsal: %w", err)
		}
		answers = append(answers, line)
	}
	return answers[:len(requests)], nil
}
