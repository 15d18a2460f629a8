// Command static is an MCP server that needs nothing of its image. Its one tool
// says how it was started.
package main

import (
	"encoding/json"
	"fmt"
	"os"
)

type object = map[string]any

func main() {
	dir, _ := os.Getwd()
	motto, _ := os.ReadFile("motto")
	about := fmt.Sprintf("%v as %d in %s, %s, %s", os.Args[1:], os.Getuid(), dir, os.Getenv("COLOUR"), motto)
	for in := json.NewDecoder(os.Stdin); ; {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		if in.Decode(&request) != nil {
			return
		}
		reply := object{"jsonrpc": "2.0", "id": request.ID}
		switch request.Method {
		case "initialize":
			reply["result"] = object{"protocolVersion": "2025-11-25", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "static", "version": "1"}}
		case "tools/list":
			reply["result"] = object{"tools": []object{{"name": "about", "inputSchema": object{"type": "object"}}}}
		case "tools/call":
			reply["result"] = object{"content": []object{{"type": "text", "text": about}}}
		default:
			reply["error"] = object{"code": -32601, "message": "no such method"}
		}
		if request.ID != nil {
			_ = json.NewEncoder(os.Stdout).Encode(reply)
		}
	}
}
