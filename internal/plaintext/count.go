package plaintext

import (
	"fmt"
	"strings"
)

// Count writes a number of things, such as "1 tool" or "2 sandboxes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	if strings.HasSuffix(noun, "x") {
		noun += "e"
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
