package detect

import (
	"regexp"
	"slices"
	"strings"
)

var personalDetectors = []*Detector{
	{Name: "card_number", Class: Card, finders: []*finder{{find: findCards}}},
	{Name: "email", Class: Personal, finders: []*finder{{find: findEmails, cues: domainStarts()}}},
	{Name: "phone", Class: Personal, finders: []*finder{{find: findPhones}}},
	{Name: "us_ssn", Class: Personal, finders: []*finder{{find: findSSNs}}},
	{Name: "iban", Class: Personal, finders: []*finder{{find: findIBANs}}},
}

// eachNumber calls visit where a number starts that is no part of a word, of a
// fraction or of a longer hyphenated one. visit returns where to go on, or 0.
func eachNumber(text string, visit func(start int) (end int)) {
	for i := 0; i < len(text); i++ {
		if !isDigit(text[i]) || !startsWord(text, i) || i >= 2 && (text[i-1] == '.' || text[i-1] == '-') && isDigit(text[i-2]) {
			continue
		}
		i = max(i, visit(i)-1)
	}
}

func endsNumber(text string, i int) bool {
	return endsWord(text, i) && (i+1 >= len(text) || text[i] != '.' && text[i] != '-' || !isDigit(text[i+1]))
}

// issuers are the ranges of leading digits, and the lengths, of the large card networks.
var issuers = []struct {
	from, to string
	lengths  []int
}{
	{"4", "4", []int{16, 19}}, {"51", "55", []int{16}}, {"2221", "2720", []int{16}}, {"34", "34", []int{15}}, {"37", "37", []int{15}},
	{"6011", "6011", []int{16, 19}}, {"644", "659", []int{16, 19}}, {"62", "62", []int{16, 19}}, {"3528", "3589", []int{16}},
	{"36", "36", []int{14}}, {"300", "305", []int{14}}, {"38", "38", []int{14}},
}

// findCards takes digits in one run, or in groups of three or more that single
// spaces or hyphens part.
func findCards(text string, found func(int, int)) {
	eachNumber(text, func(start int) (end int) {
		var buffer [19]byte
		digits, group := buffer[:0], 0
		for i := start; i < len(text) && len(digits) < len(buffer); i++ {
			if isDigit(text[i]) {
				if digits, group = append(digits, text[i]), group+1; len(digits) >= 14 && endsNumber(text, i+1) && isCard(digits) {
					found(start, i+1)
					return i + 1
				}
			} else if text[i] != ' ' && text[i] != '-' || group < 3 {
				break
			} else {
				group = 0
			}
		}
		return 0
	})
}

func isCard(digits []byte) bool {
	sum := 0
	for i, digit := range digits {
		n := int(digit - '0')
		if (len(digits)-i)%2 == 0 {
			n = n*2%10 + n/5
		}
		sum += n
	}
	if sum%10 != 0 {
		return false
	}
	for _, issuer := range issuers {
		if lead := string(digits[:len(issuer.from)]); issuer.from <= lead && lead <= issuer.to && slices.Contains(issuer.lengths, len(digits)) {
			return true
		}
	}
	return false
}

// hasShape reports whether text starts with shape, in which 9 is any digit.
func hasShape(text, shape string) bool {
	if len(text) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if text[i] != shape[i] && (shape[i] != '9' || !isDigit(text[i])) {
			return false
		}
	}
	return true
}

func findSSNs(text string, found func(int, int)) {
	const shape = "999-99-9999"
	if !strings.Contains(text, "-") {
		return
	}
	eachNumber(text, func(start int) int {
		// No number is issued with a part of zeros, or in the areas 666 and 900 up.
		if n := text[start:]; hasShape(n, shape) && endsNumber(n, len(shape)) && n[:3] != "000" && n[:3] != "666" && n[0] != '9' && n[4:6] != "00" && n[7:11] != "0000" {
			found(start, start+len(shape))
		}
		return 0
	})
}

// findPhones takes a number with its country's code, and North America's usual forms.
func findPhones(text string, found func(int, int)) {
	eachNumber(text, func(start int) int {
		switch {
		case start > 0 && text[start-1] == '+' && text[start] != '0' && startsWord(text, start-1):
			end, digits := start, 0
			for i := start; i < len(text) && i-end < 3 && digits < 15 && (isDigit(text[i]) || strings.IndexByte(" -()", text[i]) >= 0); i++ {
				if isDigit(text[i]) {
					end, digits = i+1, digits+1
				}
			}
			if digits >= 10 && endsNumber(text, end) {
				found(start-1, end)
				return end
			}
		case text[start] < '2':
		case start > 0 && hasShape(text[start-1:], "(999) 999-9999") && endsNumber(text, start+13):
			found(start-1, start+13)
			return start + 13
		case hasShape(text[start:], "999-999-9999") && endsNumber(text, start+12):
			found(start, start+12)
		}
		return 0
	})
}

var (
	mailDomain = regexp.MustCompile(`^(?:[A-Za-z0-9-]{1,63}\.)+([A-Za-z]{2,24})\b`)
	// notDomains end the names of files such as logo@2x.png.
	notDomains = []string{"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service"}
)

// domainStarts are an @ with each character that can follow it.
func domainStarts() (cues []string) {
	for b := range byte(128) {
		if isAlnum(b) {
			cues = append(cues, "@"+string(rune(b)))
		}
	}
	return cues
}

func findEmails(text string, found func(int, int)) {
	for done := 0; ; {
		n := strings.IndexByte(text[done:], '@')
		if n < 0 {
			return
		}
		at := done + n
		start := at
		for start > done && (isAlnum(text[start-1]) || strings.IndexByte("._%+-", text[start-1]) >= 0) {
			start--
		}
		if start > 0 && start < at && text[start-1] == '\\' {
			start++ // The letter of an escape.
		}
		done = at + 1
		if start == at || text[start:at] == "git" {
			continue
		}
		domain := mailDomain.FindStringSubmatchIndex(text[done:min(done+255, len(text))])
		if domain != nil && !slices.Contains(notDomains, text[done+domain[2]:done+domain[3]]) {
			done += domain[1]
			found(start, done)
		}
	}
}

// ibanLengths are those of the countries that are covered.
var ibanLengths = map[string]int{
	"AE": 23, "AT": 20, "BE": 16, "BG": 22, "BR": 29, "CH": 21, "CY": 28, "CZ": 24, "DE": 22, "DK": 18, "EE": 20, "ES": 24, "FI": 18, "FR": 27,
	"GB": 22, "GR": 27, "HR": 21, "HU": 28, "IE": 22, "IL": 23, "IS": 26, "IT": 27, "LI": 21, "LT": 20, "LU": 20, "LV": 21, "MC": 27, "MT": 31,
	"NL": 18, "NO": 15, "PL": 28, "PT": 25, "RO": 24, "RS": 22, "SA": 24, "SE": 24, "SI": 19, "SK": 24, "TR": 26, "UA": 29,
}

func findIBANs(text string, found func(int, int)) {
	for start := 0; start+15 <= len(text); start++ {
		if !isUpper(text[start]) || !isUpper(text[start+1]) || !isDigit(text[start+2]) || !isDigit(text[start+3]) || !startsWord(text, start) {
			continue
		}
		var buffer [34]byte
		code, length, end := buffer[:0], ibanLengths[text[start:start+2]], start
		for ; end < len(text) && len(code) < length; end++ {
			if isUpper(text[end]) || isDigit(text[end]) {
				code = append(code, text[end])
			} else if text[end] != ' ' || text[end-1] == ' ' {
				break
			}
		}
		if length > 0 && len(code) == length && endsWord(text, end) && ibanRemainder(code) == 1 {
			found(start, end)
			start = end - 1
		}
	}
}

// ibanRemainder is ISO 13616's check: the first four characters go last, and A is 10.
func ibanRemainder(code []byte) (remainder int) {
	for i := range code {
		if c := code[(i+4)%len(code)]; isDigit(c) {
			remainder = (remainder*10 + int(c-'0')) % 97
		} else {
			remainder = (remainder*100 + int(c-'A') + 10) % 97
		}
	}
	return remainder
}
