package scan

import (
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/rawjson"
)

var (
	wordBreak = regexp.MustCompile(`([a-z0-9])([A-Z])`)

	// A name such as run_command or executePython has one word of each list.
	runVerbs     = strings.Fields("run exec execute eval evaluate start spawn launch interact send")
	programNouns = strings.Fields("command commands cmd shell bash sh zsh powershell terminal script code python javascript js node applescript process program subprocess repl cell")
	// One of these is enough, unless the tool only reads about it.
	programNames = strings.Fields("exec eval evaluate bash shell sh zsh powershell terminal repl subprocess")
	readVerbs    = strings.Fields("get list read search describe show find close stop kill")

	saysItRuns = regexp.MustCompile(`(?i)\b(run|runs|execute|executes|evaluate|evaluates|start|starts|spawn|spawns)\s+(\w+[\s-]+){0,3}?` +
		`(shell|bash|terminal|command|commands|script|scripts|javascript|python|applescript|powershell|subprocess|code)\b`)
	programArguments = strings.Fields("command commands cmd script code expression function source shell argv")
)

func words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(wordBreak.ReplaceAllString(name, "$1 $2")), func(r rune) bool { return r < 'a' || r > 'z' })
}

func anyOf(have, wanted []string) bool {
	return slices.ContainsFunc(have, func(word string) bool { return slices.Contains(wanted, word) })
}

// NameRunsCode reports whether a tool's name alone says that it runs commands or code.
func NameRunsCode(name string) bool {
	parts := words(name[:min(len(name), 256)])
	return !anyOf(parts, readVerbs) && (anyOf(parts, programNames) || anyOf(parts, runVerbs) && anyOf(parts, programNouns))
}

// RunsCode reports whether a tool, as its server lists it, runs shell commands or code
// that the caller gives it. It goes by what the server says, and so misses a tool
// that hides this.
func RunsCode(tool rawjson.Value) bool {
	if NameRunsCode(rawjson.Text(rawjson.Get(tool, "name"))) {
		return true
	}
	var arguments []string
	for _, property := range rawjson.Parse(rawjson.Get(tool, "inputSchema", "properties")) {
		if parts := words(property.Name[:min(len(property.Name), 256)]); len(parts) > 0 {
			arguments = append(arguments, parts[len(parts)-1])
		}
	}
	description := rawjson.Text(rawjson.Get(tool, "description"))
	return anyOf(arguments, programArguments) && saysItRuns.MatchString(description[:min(len(description), 4096)])
}
