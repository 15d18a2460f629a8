package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func requestCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "api METHOD ROUTE [JSON|-]", Short: "Send a request under /api/v1, and print its JSON reply", Args: cobra.RangeArgs(2, 3)}
	a := NewAPI(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if !strings.HasPrefix(args[1], "/") {
			return fmt.Errorf("the route must start with a slash, as /servers does, and %q doesn't", args[1])
		}
		body := []byte(append(args, "")[2])
		if string(body) == "-" {
			// The API refuses one that is too long, and says what the limit is.
			if body, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxReplyBytes)); err != nil {
				return err
			}
		}
		var reply []byte
		switch err := a.Do(cmd.Context(), strings.ToUpper(args[0]), args[1], body, &reply); {
		case err != nil || len(reply) == 0:
			return err
		case !json.Valid(reply):
			return errors.New("the reply is not JSON, so fetch it with curl or an SDK")
		}
		return printJSON(cmd, json.RawMessage(reply))
	}
	return cmd
}
