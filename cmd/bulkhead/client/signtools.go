package client

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"

	"github.com/golang-jwt/jwt/v5"
	"github.com/spf13/cobra"

	"bulkhead/internal/rawjson"
	"bulkhead/servers/pins"
)

func signToolsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sign-tools KEY_FILE FILE...",
		Short: "Sign the tools/list results of a server that you publish, with an Ed25519 key in PEM",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			pem, err := ReadInput(cmd.InOrStdin(), args[0])
			if err != nil {
				return err
			}
			key, err := jwt.ParseEdPrivateKeyFromPEM(pem)
			if err != nil {
				return fmt.Errorf("%s is not an Ed25519 private key in PEM; make one with `openssl genpkey -algorithm ed25519`", args[0])
			}
			var tools []rawjson.Value
			for _, name := range args[1:] {
				listed, err := readTools(cmd, name)
				if err != nil {
					return err
				}
				tools = append(tools, listed...)
			}
			signature, err := pins.SignTools(key.(ed25519.PrivateKey), tools)
			if err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]pins.SignedTools{"signed_tools": signature})
		},
	}
}
