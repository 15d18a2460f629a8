// Package serverform turns a server's definition into its form, and back. Sending a form back
// untouched gives the same definition.
package serverform

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/rows"
	"bulkhead/servers/spec"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

const (
	// maxFormParts is above what a source with the most files allowed can send.
	maxFormParts = 25_000
	// maxTypedBytes bounds what is typed into the form, which takes more to read than a file does,
	// and maxInputBytes each input but a file's text.
	maxTypedBytes, maxInputBytes        = 16 << 20, 1 << 20
	maxPartHeaders, maxDispositionBytes = 8, 4 << 10
)

// wholeNumbers are a definition's integers, by the name of their input.
func wholeNumbers(def *spec.Definition) map[string]*int {
	return map[string]*int{
		"limits.memory_mb": &def.Limits.MemoryMB, "limits.disk_mb": &def.Limits.DiskMB, "limits.processes": &def.Limits.Processes,
		"pool.warm": &def.Pool.Warm, "pool.min": &def.Pool.Min,
		"timeouts.sleep_seconds": &def.Timeouts.SleepSeconds, "timeouts.idle_seconds": &def.Timeouts.IdleSeconds, "timeouts.call_seconds": &def.Timeouts.CallSeconds,
	}
}

// Of fills in the form. Sending it back untouched gives the same definition.
func Of(def spec.Definition) views.ServerForm {
	source := def.Source
	form := views.ServerForm{Form: views.Form{Values: map[string]string{
		"name": def.Name, "args": forms.FormatList(def.Args), "env": forms.FormatPairs(def.Env), "snapshot": def.Snapshot, "isolation": def.Isolation,
		"source.type": source.Type, "source.name": source.Name, "source.package": source.Package, "source.version": source.Version, "source.bin": source.Bin,
		"source.python": source.Python, "source.features": strings.Join(source.Features, " "), "timeouts.start_seconds": "",
		"source.runtime": string(source.Runtime), "source.command": forms.JoinWords(source.Command), "source.files": "",
		"secrets": formatBindings(def.Secrets), "egress.allow": strings.Join(def.Egress.Allow, "\n"),
		"source.url": source.URL, "source.headers": forms.FormatPairs(source.Headers),
		"source.image": source.Image, "source.login": source.Login, "source.entrypoint": forms.JoinWords(source.Command),
		"wasm.image": source.Image, "wasm.login": source.Login, "boundary": string(def.Boundary),
		"source.bundle": source.URL, "source.sha256": source.SHA256, "source.config": forms.FormatPairs(source.Config),
		"transport.type": def.Transport.Type, "transport.port": "", "transport.path": def.Transport.Path, "data.size_mb": "",
		"pinning": def.Pinning, "sampling": strconv.FormatBool(def.Sampling), "subprocesses": strconv.FormatBool(def.Subprocesses), "private": strconv.FormatBool(def.Private),
		"source.snapshot": source.Snapshot, "source.start": forms.JoinWords(source.Command),
		"disabled_tools": strings.Join(def.DisabledTools, "\n"),
		"previews":       strings.Trim(fmt.Sprint(def.Previews), "[]"),
		"limits.cpus":    strconv.FormatFloat(def.Limits.CPUs, 'f', -1, 64),
	}}}
	for name, number := range wholeNumbers(&def) {
		form.Values[name] = strconv.Itoa(*number)
	}
	if def.Transport.Port != 0 {
		form.Values["transport.port"] = strconv.Itoa(def.Transport.Port)
	}
	if def.Timeouts.StartSeconds != 0 {
		form.Values["timeouts.start_seconds"] = strconv.Itoa(def.Timeouts.StartSeconds)
	}
	if def.Data != nil {
		form.Values["data.size_mb"] = strconv.Itoa(def.Data.SizeMB)
	}
	maps.Copy(form.Values, buildValues(def))
	addMounts(&form, def.Mounts)
	form.Texts, form.Stored = splitFiles(source)
	if len(form.Texts)+len(form.Stored) == 0 {
		form.Texts = []views.TextFile{{}}
	}
	return form
}

// Submission is the server form as a browser sent it.
type Submission struct {
	Values  url.Values
	Uploads map[string][]byte
	// bundle and module are the one file of the inputs of those names.
	bundle, module []byte
	// attached are the files of the mounts, by input and name.
	attached map[string]map[string][]byte
}

// Parse reads the form in memory. The standard ReadForm stops at
// 1,000 parts, and spills tenants' files into the host's temporary folder. It writes over body, and keeps it.
func Parse(contentType string, body []byte) (Submission, error) {
	_, params, err := mime.ParseMediaType(contentType)
	if err != nil {
		return Submission{}, visit.ErrBadForm(err)
	}
	sent := Submission{Values: url.Values{}, Uploads: map[string][]byte{}, attached: map[string]map[string][]byte{}}
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	// The reader also reports io.EOF for a body that was cut inside a part's headers.
	complete := bytes.HasSuffix(bytes.TrimSpace(body), []byte("--"+params["boundary"]+"--"))
	// Each part's content is moved to the front, over what the reader has passed.
	typed, free, buffer := 0, body, make([]byte, 4096)
	for range maxFormParts {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) && complete {
			rows.Gather(sent.Values)
			return sent, nil
		}
		if err != nil {
			return Submission{}, visit.ErrBadForm(err)
		}
		headers := 0
		for _, values := range part.Header {
			headers += len(values)
		}
		if headers > maxPartHeaders || len(part.Header.Get("Content-Disposition")) > maxDispositionBytes {
			return Submission{}, visit.ErrBadForm(errors.New("a part's head is too large"))
		}
		into := bytes.NewBuffer(free[:0])
		_, err = io.CopyBuffer(struct{ io.Writer }{into}, part, buffer) // Its ReadFrom may move it.
		content := slices.Clip(into.Bytes())
		free = free[len(content):]
		if part.FileName() == "" {
			typed += len(content)
		}
		switch {
		case err != nil:
			return Submission{}, visit.ErrBadForm(err)
		case typed > maxTypedBytes || part.FileName() == "" && len(content) > maxInputBytes && part.FormName() != "text" && part.FormName() != "file.text":
			return Submission{}, fault.New(fault.TooLarge, "too_large", "A form may have %d MiB of typed text, and %d MiB in an input that is not a file's content. Upload large files instead.", maxTypedBytes>>20, maxInputBytes>>20)
		case part.FormName() == "bundle":
			if part.FileName() != "" {
				sent.bundle = content
			}
		case part.FormName() == "module":
			if part.FileName() != "" {
				sent.module = content
			}
		case strings.HasPrefix(part.FormName(), "mounts.") && part.FileName() != "":
			if sent.attached[part.FormName()] == nil {
				sent.attached[part.FormName()] = map[string][]byte{}
			}
			sent.attached[part.FormName()][part.FileName()] = content
		case part.FormName() != "upload" && part.FileName() == "":
			// Browsers send every line break as CRLF.
			sent.Values.Add(part.FormName(), strings.ReplaceAll(string(content), "\r\n", "\n"))
		case part.FormName() == "upload" && part.FileName() != "":
			sent.Uploads[part.FileName()] = content
		}
	}
	return Submission{}, fault.New(fault.TooLarge, "too_large", "The form may have at most %d fields and files.", maxFormParts)
}

// Definition applies the form to base, which supplies what the form doesn't hold.
func (sent Submission) Definition(base spec.Definition) (def spec.Definition, err error) {
	text := sent.Text
	def = base
	def.Name, def.Snapshot, def.Isolation = cmp.Or(base.Name, text("name")), text("snapshot"), cmp.Or(text("isolation"), base.Isolation)
	def.Pinning, def.DisabledTools = cmp.Or(text("pinning"), base.Pinning), append([]string{}, forms.PatternLines(text("disabled_tools"))...)
	for name, flag := range map[string]*bool{"sampling": &def.Sampling, "subprocesses": &def.Subprocesses, "private": &def.Private} {
		if *flag, err = strconv.ParseBool(cmp.Or(text(name), strconv.FormatBool(*flag))); err != nil {
			return def, fault.BadField(name, "Choose one of the options.")
		}
	}
	if sent.Values.Has("boundary") {
		def.Boundary = spec.Boundary(text("boundary"))
	}
	def.Source = spec.Source{Type: text("source.type")}
	switch def.Source.Type {
	case spec.SourceRemote:
		def.Source.URL = text("source.url")
		if def.Source.Headers, err = sent.pairs("source.headers"); err != nil {
			return def, err
		}
	case spec.SourcePublished:
		def.Source.Name, def.Source.Version = text("source.name"), text("source.version")
	case spec.SourceGit:
		if def.Source, err = sent.gitSource(); err != nil {
			return def, err
		}
	case spec.SourceOCI:
		def.Source.Image, def.Source.Login = text("source.image"), text("source.login")
		if def.Source.Command, err = forms.SplitWords("source.entrypoint", text("source.entrypoint")); err != nil {
			return def, err
		}
	case spec.SourceMCPB:
		if def.Source.URL, def.Source.SHA256 = text("source.bundle"), text("source.sha256"); def.Source.URL == "" {
			def.Source.BundleBase64 = base.Source.BundleBase64
		}
		if sent.bundle != nil {
			def.Source.URL, def.Source.BundleBase64 = "", encoded(sent.bundle)
		}
		if def.Source.Config, err = sent.pairs("source.config"); err != nil {
			return def, err
		}
	case spec.SourceWasm:
		def.Source = sent.moduleSource(base.Source)
	case spec.SourceSnapshot:
		def.Source.Snapshot = text("source.snapshot")
		if def.Source.Command, err = forms.SplitWords("source.start", text("source.start")); err != nil || len(def.Source.Command) == 0 {
			return def, cmp.Or(err, error(fault.BadField("source.start", "Say how to start the server, such as: python3 server.py")))
		}
	case spec.SourceFiles:
		def.Source.Runtime = spec.Runtime(text("source.runtime"))
		if def.Source.Command, err = forms.SplitWords("source.command", text("source.command")); err != nil {
			return def, err
		}
		if err := sent.addFiles(&def.Source, base.Source); err != nil {
			return def, err
		}
	default:
		def.Source = sent.packageSource()
	}
	if def.Build, err = sent.build(def.Source.Type); err != nil {
		return def, err
	}
	if def.Mounts = nil; def.Source.Type != spec.SourceRemote {
		if def.Mounts, err = sent.mounts(base.Mounts); err != nil {
			return def, err
		}
	}
	def.Args, def.Secrets = append([]string{}, forms.ParseList(sent.Values.Get("args"))...), parseBindings(sent.Values.Get("secrets"))
	if def.Env, err = sent.pairs("env"); err != nil {
		return def, err
	}
	if base.Name == "" { // A server that exists has a page for its rules.
		def.Egress.Allow = forms.SplitRules(text("egress.allow"))
	}
	if def.Limits.CPUs, err = strconv.ParseFloat(text("limits.cpus"), 64); err != nil {
		return def, fault.BadField("limits.cpus", "Enter a number.")
	}
	def.Previews = []int{}
	for _, word := range strings.Fields(strings.ReplaceAll(text("previews"), ",", " ")) {
		port, err := strconv.Atoi(word)
		if err != nil {
			return def, fault.BadField("previews", "Enter port numbers, with spaces between them.")
		}
		def.Previews = append(def.Previews, port)
	}
	numbers := wholeNumbers(&def)
	if def.Timeouts.StartSeconds = 0; text("timeouts.start_seconds") != "" {
		numbers["timeouts.start_seconds"] = &def.Timeouts.StartSeconds
	}
	for _, name := range slices.Sorted(maps.Keys(numbers)) {
		if err := forms.ReadNumber(sent.Values, name, numbers[name]); err != nil {
			return def, err
		}
	}
	return def, sent.readTransportAndData(&def)
}

// moduleSource prefers an upload to an image, and an image to the module that is stored.
func (sent Submission) moduleSource(old spec.Source) spec.Source {
	switch image := sent.Text("wasm.image"); {
	case sent.module != nil:
		return spec.Source{Type: spec.SourceWasm, ModuleBase64: encoded(sent.module)}
	case image != "":
		return spec.Source{Type: spec.SourceWasm, Image: image, Login: sent.Text("wasm.login")}
	}
	return spec.Source{Type: spec.SourceWasm, ModuleBase64: old.ModuleBase64}
}

// packageSource leaves out the inputs that the page hides for its type.
func (sent Submission) packageSource() spec.Source {
	s := spec.Source{Type: sent.Text("source.type"), Package: sent.Text("source.package"), Version: sent.Text("source.version"), Bin: sent.Text("source.bin")}
	// People paste "name@1.2.3" and "name==1.2.3" from READMEs.
	for _, mark := range []string{"@", "=="} {
		if at := strings.LastIndex(s.Package, mark); at > 0 && s.Version == "" {
			s.Package, s.Version = s.Package[:at], s.Package[at+len(mark):]
		}
	}
	switch s.Type {
	case spec.SourcePyPI:
		s.Python = sent.Text("source.python")
	case spec.SourceGo:
		s.Bin = ""
	case spec.SourceCargo:
		s.Features = append(s.Features, strings.Fields(strings.ReplaceAll(sent.Text("source.features"), ",", " "))...)
	}
	return s
}

// readTransportAndData leaves out the inputs that the page hides for def's source.
func (sent Submission) readTransportAndData(def *spec.Definition) error {
	def.Transport, def.Data = spec.Transport{Type: cmp.Or(sent.Values.Get("transport.type"), spec.TransportStdio)}, nil
	if def.Source.Type == spec.SourceRemote {
		def.Args, def.Env, def.Subprocesses, def.Boundary = []string{}, map[string]string{}, true, ""
		if def.Transport.Type == spec.TransportStdio {
			def.Transport.Type = spec.TransportHTTP
		}
		return nil
	}
	if def.Source.Type == spec.SourceWasm {
		def.Transport.Type, def.Previews, def.Egress.Allow = spec.TransportStdio, []int{}, []string{}
	}
	if def.Transport.Type != spec.TransportStdio {
		def.Transport.Path = strings.TrimSpace(sent.Values.Get("transport.path"))
		if err := forms.ReadNumber(sent.Values, "transport.port", &def.Transport.Port); err != nil {
			return err
		}
	}
	if strings.TrimSpace(sent.Values.Get("data.size_mb")) == "" {
		return nil
	}
	def.Data = &spec.Data{}
	return forms.ReadNumber(sent.Values, "data.size_mb", &def.Data.SizeMB)
}

// Form shows the submission again. old is the definition that it was to replace.
func (sent Submission) Form(old spec.Definition) views.ServerForm {
	inputs := slices.Collect(maps.Keys(Of(spec.Definition{}).Values))
	form := views.ServerForm{Form: forms.Typed(sent.Values, inputs...), Texts: sent.texts()}
	sent.showMounts(&form, old.Mounts)
	_, form.Stored = splitFiles(old.Source)
	removed := sent.removed()
	for i, file := range form.Stored {
		form.Stored[i].Remove = removed[file.Path]
	}
	return form
}

// BesideInput also knows the inputs that are named otherwise for one type of source.
func (sent Submission) BesideInput(err error) error {
	renamed := map[[2]string]string{
		{spec.SourceOCI, "source.command"}: "source.entrypoint", {spec.SourceMCPB, "source.url"}: "source.bundle",
		{spec.SourceWasm, "source.module"}: "wasm.image", {spec.SourceWasm, "source.image"}: "wasm.image", {spec.SourceWasm, "source.login"}: "wasm.login",
	}
	err = forms.BesideInput(err)
	if known, ok := errors.AsType[*fault.Error](err); ok {
		known.Field = cmp.Or(renamed[[2]string{sent.Values.Get("source.type"), known.Field}], known.Field)
		if input := sent.inputOf(known.Field); input != known.Field || strings.HasPrefix(input, "mounts.") {
			known.Field, known.Message = input, fieldPath.ReplaceAllString(known.Message, "This $1 ")
		}
	}
	return err
}

// Receive does the same for a form with files. extra is what use takes beside it.
func Receive(v *visit.Visit, extra int64, use func(Submission) error) error {
	body, err := v.LargeBody()
	if err == nil {
		err = v.Reserve(visit.ParsingCost(len(body)) + extra)
	}
	if err != nil {
		return err
	}
	sent, err := Parse(v.Header.Get("Content-Type"), body)
	if err != nil {
		return err
	}
	return use(sent)
}
