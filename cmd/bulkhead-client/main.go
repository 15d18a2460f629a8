// Command bulkhead-client is bulkhead with only the commands that talk to one over HTTP. It builds
// for macOS and Windows, where it is installed under the name bulkhead.
package main

import "bulkhead/cmd/bulkhead/client"

// version is set by the build.
var version = "unknown"

func main() { client.Run(client.NewCommand(version)) }
