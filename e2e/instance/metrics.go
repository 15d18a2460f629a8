package instance

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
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
	return ReadMetrics(ctx, i.URL, strings.TrimSpace(string(token)))
}

// ReadMetrics is Metrics for any front's URL.
func ReadMetrics(ctx context.Context, url, token string) (map[string]*dto.MetricFamily, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := HTTPClient(token).Do(request)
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

// Sum adds up the gauges and the histograms' counts of a family, which may be nil, that have all of some values among their labels.
func Sum(family *dto.MetricFamily, values ...string) (sum int) {
	for _, metric := range family.GetMetric() {
		lacks := func(value string) bool {
			return !slices.ContainsFunc(metric.GetLabel(), func(label *dto.LabelPair) bool { return label.GetValue() == value })
		}
		if !slices.ContainsFunc(values, lacks) {
			sum += int(metric.GetGauge().GetValue()) + int(metric.GetHistogram().GetSampleCount())
		}
	}
	return sum
}
