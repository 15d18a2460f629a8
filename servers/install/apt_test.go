package install

import (
	"strings"
	"testing"
)

var aptLine = "'http://mirror.test/pool/libx11-6_1.8.12-1%2bb1_amd64.deb' libx11-6_2%3a1.8.12-1+b1_amd64.deb 815000 SHA256:" + strings.Repeat("ab", 32) + "\n"

func TestAptDownloadsBecomePins(t *testing.T) {
	packages, err := parseAptDownloads(aptLine)
	if err != nil || len(packages) != 1 || aptPins(packages)[0] != "libx11-6=2:1.8.12-1+b1" || packages[0].Hash != "sha256:"+strings.Repeat("ab", 32) {
		t.Errorf("got %+v, %v", packages, err)
	}
	if _, err := parseAptDownloads(strings.Replace(aptLine, "SHA256", "MD5Sum", 1)); err == nil {
		t.Error("a download with no SHA-256 was locked")
	}
}

func FuzzParseAptDownloads(f *testing.F) {
	f.Add(aptLine)
	f.Fuzz(func(t *testing.T, listed string) {
		packages, _ := parseAptDownloads(listed)
		for _, pin := range aptPins(packages) {
			if pin[0] == '-' || strings.ContainsAny(pin, " \n/") {
				t.Errorf("%q is not a pin", pin)
			}
		}
	})
}
