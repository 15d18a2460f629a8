package instance

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics reads /metrics.
func (i *Instance) Metrics(ctx context.Context) (map[string]*dto.MetricFamily, error) {
	token, err := os.ReadFile(filepath.Join(i.DataDir, "metrics.token"))
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, i.URL+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := HTTPClient(strings.TrimSpace(string(token))).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // It is only read.
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return nil, fmt.Errorf("read /metrics, which answered %s: %w", response.Status, err)
	}
	return families, nil
}
