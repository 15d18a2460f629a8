// Package static embeds the dashboard's stylesheet, scripts and icon, so that
// pages load nothing from anywhere else. The .min. files are htmx 2.0.11, Idiomorph 0.8.0, uPlot 1.6.32,
// xterm.js 6.0.0 and its fit addon 0.11.0, unchanged; their licences are in licences/.
package static

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"io/fs"
	"sync"
)

// Prefix is the path under which Files are served.
const Prefix = "/static/"

// Files are the assets, by name.
//
//go:embed *.css *.js *.svg licences
var Files embed.FS

// Version changes whenever any asset does, so that browsers may keep them for good.
var Version = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(Files, "*.*") // The pattern is valid, and embedded files can always be read.
	for _, name := range names {
		content, _ := Files.ReadFile(name)
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

// URL is the address of an asset.
func URL(name string) string { return Prefix + name + "?v=" + Version() }
