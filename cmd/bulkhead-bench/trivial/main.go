// Command trivial is the least that is an MCP server, so that with it the benchmark times the gateways alone.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
)

type request struct {
	ID     json.RawMessage
	Method string
	Params struct {
		ProtocolVersion, Name string
		Arguments             struct {
			Message, Kind string
			Bytes         int
		}
	}
}

const tools = `{"tools":[{"name":"echo","inputSchema":{"type":"object"}},{"name":"text","inputSchema":{"type":"object"}},{"name":"flood","inputSchema":{"type":"object"}}]}`

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var r request
		if json.Unmarshal(lines.Bytes(), &r) != nil || r.ID == nil {
			continue
		}
		outcome := `"error":{"code":-32601,"message":"Method not found"}`
		switch r.Method {
		case "initialize":
			outcome = fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"trivial","version":"1"}}`, r.Params.ProtocolVersion)
		case "ping":
			outcome = `"result":{}`
		case "tools/list":
			outcome = `"result":` + tools
		case "tools/call":
			text, _ := json.Marshal(call(r)) // It is a string.
			outcome = `"result":{"content":[{"type":"text","text":` + string(text) + `}]}`
		}
		fmt.Printf("{\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n", r.ID, outcome)
	}
}

func call(r request) string {
	switch args := r.Params.Arguments; r.Params.Name {
	case "text":
		const line = "2026-03-14 09:26:53 worker 17 fetched \"page 4815\" from the queue, and kept 162 of its rows.\n"
		return strings.Repeat(line, args.Bytes/len(line)+1)[:args.Bytes]
	case "flood":
		to, line := os.Stdout, "a line that is not JSON\n"
		switch args.Kind {
		case "stderr":
			to = os.Stderr
		case "notifications":
			line = `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"a line of a log"}}` + "\n"
		}
		go func() {
			for text := strings.Repeat(line, 500); ; {
				if _, err := io.WriteString(to, text); err != nil {
					return
				}
			}
		}()
		return "flooding"
	default:
		return "Echo: " + args.Message
	}
}
