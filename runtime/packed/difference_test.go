package packed_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/s2"
	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/packed"
)

const page = 4096

var key = must(age.GenerateX25519Identity())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

// desk is a folder in which one file is packed against one base.
type desk string

func (d desk) put(name string, content []byte) packed.Files {
	path := filepath.Join(string(d), name)
	must(0, os.WriteFile(path, content, 0o600))
	return packed.Files{"memory": path}
}

func (d desk) pack(memory, base []byte) []byte {
	var stream bytes.Buffer
	files := d.put("memory", memory)
	files["other"] = d.put("other", []byte("has no base"))["memory"]
	must(0, packed.WriteAgainst(&stream, key, "about", files, d.put("base", base)))
	return stream.Bytes()
}

func (d desk) unpack(stream []byte, bases packed.Files) (dir string, _ error) {
	dir = filepath.Join(string(d), "out")
	must(0, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)))
	r, err := packed.Open[string](bytes.NewReader(stream), key)
	if err != nil {
		return dir, err
	}
	return dir, r.UnpackAgainst(dir, bases)
}

// drawMemory draws what a guest might make of base: runs of its pages, moved and written to, among holes and new ones.
func drawMemory(t *rapid.T, base []byte) (memory []byte) {
	for range rapid.IntRange(0, 8).Draw(t, "runs") {
		size := page * rapid.IntRange(1, 300).Draw(t, "pages")
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			memory = append(memory, make([]byte, size)...)
		case 1:
			memory = append(memory, noise(rapid.Byte().Draw(t, "seed"), size/page)...)
			memory = append(memory, make([]byte, -len(memory)&(page-1))...)
		default:
			start := page * rapid.IntRange(0, len(base)/page).Draw(t, "from")
			memory = append(memory, base[start:min(start+size, len(base)/page*page)]...)
		}
	}
	memory = append(memory, rapid.SliceOf(rapid.Byte()).Draw(t, "tail")...)
	if len(memory) > 0 {
		for _, at := range rapid.SliceOf(rapid.IntRange(0, len(memory)-1)).Draw(t, "writes") {
			memory[at]++
		}
	}
	return memory
}

func TestADifferenceComesBackAsItWasOrBlamesItsBase(t *testing.T) {
	d := desk(t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		base := slices.Concat(noise(1, page*rapid.IntRange(0, 300).Draw(t, "base")), make([]byte, 2*page), noise(2, rapid.IntRange(1, 3*page).Draw(t, "end")))
		memory := drawMemory(t, base)
		stream := d.pack(memory, base)
		dir, err := d.unpack(stream, d.put("base", base))
		if err != nil || !bytes.Equal(must(os.ReadFile(dir+"/memory")), memory) || string(must(os.ReadFile(dir+"/other"))) != "has no base" {
			t.Fatalf("the files came back changed: %v", err)
		}
		if at := rapid.IntRange(0, len(base)-1).Draw(t, "damage"); rapid.Bool().Draw(t, "cut") {
			base = base[:at]
		} else {
			base[at] ^= 0x80
		}
		// Damage to a page that isn't needed does no harm.
		dir, err = d.unpack(stream, d.put("base", base))
		if !errors.Is(err, packed.ErrBase) && (err != nil || !bytes.Equal(must(os.ReadFile(dir+"/memory")), memory)) {
			t.Fatalf("a damaged base gave other memory, or another error: %v", err)
		}
	})
}

func TestPagesThatMovedOrChangedALittleTakeLittleAndNeedTheirBase(t *testing.T) {
	d, base := desk(t.TempDir()), noise(1, 1000*page)
	pages := slices.Collect(slices.Chunk(bytes.Clone(base), page))
	random := rand.New(rand.NewPCG(1, 2))
	random.Shuffle(len(pages), func(i, j int) { pages[i], pages[j] = pages[j], pages[i] })
	for _, p := range pages {
		p[random.IntN(page)]++
	}
	stream := d.pack(slices.Concat(pages...), base)
	if len(stream) > len(base)/50 {
		t.Errorf("one write to each page of %d bytes takes %d", len(base), len(stream))
	}
	for name, bases := range inorder.Map(map[string]packed.Files{"none": nil, "a lost one": {"memory": string(d) + "/lost"}, "another": d.put("another", noise(2, len(base)))}) {
		if _, err := d.unpack(stream, bases); !errors.Is(err, packed.ErrBase) {
			t.Errorf("with %s for a base: %v", name, err)
		}
	}
}

func TestMoreNewMemoryThanIsWorthZstdComesBack(t *testing.T) {
	d, base := desk(t.TempDir()), noise(1, 10*page)
	memory := slices.Concat(bytes.Repeat([]byte("a line of text\n\x00"), 20<<16), base)
	if dir, err := d.unpack(d.pack(memory, base), d.put("base", base)); err != nil || !bytes.Equal(must(os.ReadFile(dir+"/memory")), memory) {
		t.Errorf("it came back changed: %v", err)
	}
}

// FuzzDifference changes what is inside the encryption, as only a fault of the writer's could.
func FuzzDifference(f *testing.F) {
	d, base := desk(f.TempDir()), noise(1, 4*page)
	memory := slices.Concat(base[2*page:], make([]byte, page), base[:page], []byte("new"))
	memory[5]++
	plain := must(io.ReadAll(s2.NewReader(must(age.Decrypt(bytes.NewReader(d.pack(memory, base)), key)))))
	head := plain[:8+binary.BigEndian.Uint64(plain)]
	f.Add(plain[len(head):])
	// One plain batch, which copies the base's second page.
	f.Add(must(binary.Append(nil, binary.BigEndian, []int64{1, 0, 24, 1, 0, 1, 0, 0, 0, 0})))
	bases := d.put("base", base)
	f.Fuzz(func(t *testing.T, body []byte) {
		var stream bytes.Buffer
		encrypted := must(age.Encrypt(&stream, key.Recipient()))
		must(encrypted.Write(s2Of(slices.Concat(head, body))))
		must(0, encrypted.Close())
		dir, err := desk(t.TempDir()).unpack(stream.Bytes(), bases)
		if size := must(os.Stat(dir + "/memory")).Size(); size != int64(len(memory)) {
			t.Fatalf("a file of %d bytes became one of %d: %v", len(memory), size, err)
		}
		if bytes.Equal(body, plain[len(head):]) && (err != nil || !bytes.Equal(must(os.ReadFile(dir+"/memory")), memory)) {
			t.Fatalf("the stream as it was written came back changed: %v", err)
		}
	})
}

func s2Of(data []byte) []byte {
	var out bytes.Buffer
	w := s2.NewWriter(&out)
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}
