// Command go is a WASI module on the official SDK, whose tools try what a module can reach.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type arguments struct {
	Path    string `json:"path,omitempty"`
	Text    string `json:"text,omitempty"`
	Message string `json:"message,omitempty"`
}

var (
	count int
	drawn = rand.Text()
)

var tools = map[string]func(arguments) (any, error){
	"echo":   func(a arguments) (any, error) { return "Echo: " + a.Message, nil },
	"count":  func(arguments) (any, error) { count++; return count, nil },
	"random": func(arguments) (any, error) { return drawn, nil },
	"about":  func(arguments) (any, error) { return fmt.Sprint(os.Args, os.Environ()), nil },
	"log":    func(a arguments) (any, error) { return fmt.Fprintln(os.Stderr, a.Text) },
	"nap":    func(arguments) (any, error) { time.Sleep(20 * time.Millisecond); return "woke", nil },
	"write":  func(a arguments) (any, error) { return "written", os.WriteFile(a.Path, []byte(a.Text), 0o644) },
	"link":   func(a arguments) (any, error) { return "linked", os.Symlink(a.Text, a.Path) },
	"dial":   func(a arguments) (any, error) { return net.Dial("tcp", a.Text) },
	"list": func(a arguments) (any, error) {
		entries, err := os.ReadDir(a.Path)
		return entries, err
	},
	"read": func(a arguments) (any, error) {
		text, err := os.ReadFile(a.Path)
		return string(text), err
	},
	"last": func(a arguments) (any, error) {
		file, err := os.Open(a.Path)
		if err == nil {
			_, err = file.Seek(-1, io.SeekEnd)
		}
		if err != nil {
			return nil, err
		}
		text, err := io.ReadAll(file)
		return string(text), err
	},
}

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "go-module", Version: "1"}, nil)
	for name, tool := range tools {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, any, error) {
			result, err := tool(a)
			if err != nil {
				result = "failed: " + err.Error()
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(result)}}}, nil, nil
		})
	}
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
