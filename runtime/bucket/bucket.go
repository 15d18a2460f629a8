// Package bucket is what a cluster keeps in S3, so that a sandbox can run on any worker. Everything
// is encrypted before it leaves, and no object changes once it is written.
//
// These names are a stored format:
//
//	key                                            the age key of the rest, sealed with the store key
//	images/<name and recipe>                       the part that is the base or the system image
//	parts/<digest>                                 an image, a layer, a driver's program or a state's base
//	parts/<digest>.used                            empty, and written again while that part is in use
//	tenants/<tenant>/states/<ID>                   a sleeping sandbox, or a user's snapshot
//	tenants/<tenant>/folders/<version>             a data folder
//	tenants/<tenant>/snapshots/<template>/<key>    a baked snapshot, for one class of CPU
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"filippo.io/age"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"bulkhead/internal/fault"
	"bulkhead/internal/seal"
)

// These make a request fail within seconds while S3 is away.
const (
	dialTimeout   = 2 * time.Second
	answerTimeout = 15 * time.Second
	maxBackoff    = 250 * time.Millisecond
)

// ErrMissing is for an object that is not there.
var ErrMissing = errors.New("the bucket has no such object")

var errAway = &fault.Error{
	Kind: fault.Unavailable, Code: "store_unavailable", RetryAfter: 5 * time.Second,
	Message: "The cluster's object store does not answer. Nothing was lost. Try again shortly.",
}

// Bucket is one prefix of one bucket. It is safe for concurrent use.
type Bucket struct {
	client       *s3.Client
	uploads      *transfermanager.Client
	name, prefix string
	seal         seal.Key
	identity     atomic.Pointer[age.X25519Identity]
}

// Open takes a URL such as s3://bucket/prefix, and sends no request. The region, the endpoint and
// the credentials are found as by AWS's own tools.
func Open(ctx context.Context, address string, key seal.Key) (*Bucket, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "s3" || parsed.Host == "" {
		return nil, fmt.Errorf("%.200q is not a bucket's URL, such as s3://bucket/prefix", address)
	}
	web := awshttp.NewBuildableClient().
		WithDialerOptions(func(d *net.Dialer) {
			d.Timeout, d.KeepAliveConfig = dialTimeout, net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: time.Second, Count: 5}
		}).
		WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = answerTimeout })
	settings, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(web), config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("read the AWS settings: %w", err)
	}
	b := &Bucket{name: parsed.Host, seal: key}
	if b.prefix = strings.Trim(parsed.Path, "/"); b.prefix != "" {
		b.prefix += "/"
	}
	// Not every server that speaks S3 takes checksums, and age finds any damage.
	b.client = s3.NewFromConfig(settings, func(o *s3.Options) {
		o.UsePathStyle, o.Retryer = o.BaseEndpoint != nil, retry.AddWithMaxBackoffDelay(retry.NewStandard(), maxBackoff)
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
	})
	b.uploads = transfermanager.New(b.client, func(o *transfermanager.Options) {
		o.RequestChecksumCalculation, o.FailTimeout = aws.RequestChecksumCalculationWhenRequired, dialTimeout
	})
	return b, nil
}

func (b *Bucket) full(key string) *string { return new(b.prefix + key) }

func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// explain never takes a missing bucket for a missing object, which would end a sleeping session.
func explain(ctx context.Context, err error) error {
	switch code := codeOf(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case code == "NoSuchKey" || code == "NotFound":
		return ErrMissing
	}
	return errAway.Because(err)
}

// Put stores what write writes. After an error there is no such object, or else the whole of it.
func (b *Bucket) Put(ctx context.Context, key string, write func(io.Writer) error) error {
	body, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		_ = w.CloseWithError(err)
		written <- err
	}()
	_, err := b.uploads.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &b.name, Key: b.full(key), Body: body})
	_ = body.Close()
	if failed := <-written; failed != nil && !errors.Is(failed, io.ErrClosedPipe) {
		return failed
	}
	return explain(ctx, err)
}

// Get calls read with an object's bytes.
func (b *Bucket) Get(ctx context.Context, key string, read func(io.Reader) error) error {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.full(key)})
	if err != nil {
		return explain(ctx, err)
	}
	defer func() { _ = object.Body.Close() }() // It is only read.
	body := &watched{Reader: object.Body}
	if err = read(body); body.broke != nil {
		return explain(ctx, body.broke)
	}
	return err
}

// watched tells a download that broke off from an object that is damaged.
type watched struct {
	io.Reader
	broke error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.broke = err
	}
	return n, err
}

// Written returns when an object was written.
func (b *Bucket) Written(ctx context.Context, key string) (time.Time, error) {
	head, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: b.full(key)})
	if err != nil {
		return time.Time{}, explain(ctx, err)
	}
	return aws.ToTime(head.LastModified), nil
}

// Delete removes an object, if it is there.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.full(key)})
	if err = explain(ctx, err); errors.Is(err, ErrMissing) {
		return nil
	}
	return err
}

// List returns when each object under a prefix was written, by its key.
func (b *Bucket) List(ctx context.Context, prefix string) (map[string]time.Time, error) {
	objects := map[string]time.Time{}
	return objects, b.pages(ctx, prefix, nil, func(page *s3.ListObjectsV2Output) {
		for _, object := range page.Contents {
			objects[strings.TrimPrefix(*object.Key, b.prefix)] = aws.ToTime(object.LastModified)
		}
	})
}

// Tenants lists those that have any object.
func (b *Bucket) Tenants(ctx context.Context) (tenants []string, err error) {
	err = b.pages(ctx, "tenants/", new("/"), func(page *s3.ListObjectsV2Output) {
		for _, folder := range page.CommonPrefixes {
			tenants = append(tenants, path.Base(*folder.Prefix))
		}
	})
	return tenants, err
}

func (b *Bucket) pages(ctx context.Context, prefix string, delimiter *string, take func(*s3.ListObjectsV2Output)) error {
	for pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.full(prefix), Delimiter: delimiter}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return explain(ctx, err)
		}
		take(page)
	}
	return nil
}
