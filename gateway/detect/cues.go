package detect

import "strings"

// Most text has nothing to find. One pass over it tells which detectors are worth running.

// fewestDigits is how many the shortest number has that a detector looks for.
const fewestDigits = 9

type cue struct {
	text string
	bit  uint64
}

var (
	// bits gives each detector one, and forNumbers is those of the detectors without cues.
	bits       = map[*Detector]uint64{}
	forNumbers uint64
	// cueLists holds the cues that start with the same two bytes. byPair is an index into it, or 0.
	cueLists = [][]cue{nil}
	byPair   [1 << 16]uint8
)

func init() {
	for i, d := range Detectors {
		if bits[d] = 1 << i; d.cues == nil {
			forNumbers |= bits[d]
		}
		for _, text := range d.cues {
			at := &byPair[pair(text, 0)]
			if *at == 0 {
				*at, cueLists = uint8(len(cueLists)), append(cueLists, nil)
			}
			cueLists[*at] = append(cueLists[*at], cue{text, bits[d]})
		}
	}
}

func pair(text string, i int) uint16 { return uint16(text[i])<<8 | uint16(text[i+1]) }

func cuedIn(text string) (cued uint64) {
	digits := 0
	for i := range len(text) - 1 {
		if isDigit(text[i]) {
			digits++
		}
		if list := byPair[pair(text, i)]; list != 0 {
			for _, c := range cueLists[list] {
				if strings.HasPrefix(text[i:], c.text) {
					cued |= c.bit
				}
			}
		}
	}
	// The last byte was not counted.
	if digits+1 >= fewestDigits {
		cued |= forNumbers
	}
	return cued
}
