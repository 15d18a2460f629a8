// Package meaning turns a text into a vector, so that texts which mean much the same are close
// whatever their words. It runs a small sentence-transformers model of the BERT kind, from a folder,
// on the CPU. The runtimes that exist for this need cgo and a shared library, or compile a graph for
// each length of text, which is too much for one forward pass of one architecture.
package meaning

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/nlpodyssey/safetensors"

	"bulkhead/internal/linux"
)

const (
	// Folder is where a release has its model, beside the bulkhead binary.
	Folder = "search-model"
	// MaxTokens is how much of a text is read.
	MaxTokens = 128
)

// Model never changes, and is safe for concurrent use. Its weights are mapped, not copied, for the life of the process.
type Model struct {
	config
	pieces                     vocabulary
	words, positions, segments matrix
	norm                       affine
	layers                     []layer
}

// config is config.json.
type config struct {
	Type       string  `json:"model_type"`
	Activation string  `json:"hidden_act"`
	Width      int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	Heads      int     `json:"num_attention_heads"`
	Layers     int     `json:"num_hidden_layers"`
	Positions  int     `json:"max_position_embeddings"`
	Words      int     `json:"vocab_size"`
	Epsilon    float64 `json:"layer_norm_eps"`
}

// matrix is rows of one width, end to end.
type matrix struct {
	data  []float32
	width int
}

func newMatrix(rows, width int) matrix { return matrix{make([]float32, rows*width), width} }
func (m matrix) rows() int             { return len(m.data) / m.width }
func (m matrix) row(i int) []float32   { return m.data[i*m.width : (i+1)*m.width] }

// affine is a dense layer, with a row of weights for each output, or a normalisation, with one row.
type affine struct {
	weights matrix
	bias    []float32
}

type layer struct{ query, key, value, attended, attendedNorm, widen, narrow, norm affine }

// Open reads a folder that has config.json, vocab.txt and model.safetensors.
func Open(dir string) (*Model, error) {
	m := &Model{}
	text, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err == nil {
		err = json.Unmarshal(text, &m.config)
	}
	if err != nil {
		return nil, fmt.Errorf("read config.json: %w", err)
	}
	if m.Type != "bert" || m.Activation != "gelu" || min(m.Heads, m.Layers, m.Width, m.Inner) < 1 || m.Width%m.Heads != 0 || m.Positions < MaxTokens {
		return nil, errors.New("its config.json is not that of a BERT model with GELU")
	}
	if m.pieces, err = readVocabulary(filepath.Join(dir, "vocab.txt"), m.Words); err != nil {
		return nil, fmt.Errorf("read vocab.txt: %w", err)
	}
	if err := m.readWeights(filepath.Join(dir, "model.safetensors")); err != nil {
		return nil, fmt.Errorf("read model.safetensors: %w", err)
	}
	return m, nil
}

func (m *Model) readWeights(path string) (err error) {
	content, err := mapFile(path)
	if err != nil {
		return err
	}
	tensors, err := safetensors.Deserialize(content)
	if err != nil {
		return errors.Join(err, linux.Unmap(content))
	}
	read := func(name string, rows, width int) matrix {
		tensor, _ := tensors.Tensor(name)
		data := tensor.Data()
		if tensor.DType() != safetensors.F32 || len(data) != 4*rows*width || !slices.Contains(tensor.Shape(), uint64(width)) {
			err = cmp.Or(err, fmt.Errorf("it has no %s of %d by %d float32s", name, rows, width))
			return matrix{}
		}
		return matrix{unsafe.Slice((*float32)(unsafe.Pointer(&data[0])), rows*width), width}
	}
	dense := func(name string, outputs, inputs int) affine {
		return affine{read(name+".weight", outputs, inputs), read(name+".bias", 1, outputs).data}
	}
	norm := func(name string) affine {
		return affine{read(name+".LayerNorm.weight", 1, m.Width), read(name+".LayerNorm.bias", 1, m.Width).data}
	}
	m.words, m.positions = read("embeddings.word_embeddings.weight", m.Words, m.Width), read("embeddings.position_embeddings.weight", m.Positions, m.Width)
	m.segments, m.norm = read("embeddings.token_type_embeddings.weight", 2, m.Width), norm("embeddings")
	for i := 0; i < m.Layers && err == nil; i++ {
		at := fmt.Sprintf("encoder.layer.%d.", i)
		m.layers = append(m.layers, layer{
			query: dense(at+"attention.self.query", m.Width, m.Width), key: dense(at+"attention.self.key", m.Width, m.Width), value: dense(at+"attention.self.value", m.Width, m.Width),
			attended: dense(at+"attention.output.dense", m.Width, m.Width), attendedNorm: norm(at + "attention.output"),
			widen: dense(at+"intermediate.dense", m.Inner, m.Width), narrow: dense(at+"output.dense", m.Width, m.Inner), norm: norm(at + "output"),
		})
	}
	if err != nil {
		return errors.Join(err, linux.Unmap(content))
	}
	return nil
}

func mapFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return linux.Map(file, int(info.Size()))
}
