package visit

import (
	"context"
	"testing"
)

func TestOneTenantsUploadLeavesRoomForOthers(t *testing.T) {
	slots := newTransferSlots()
	release, err := slots.take(t.Context(), "a", 1)
	if err != nil {
		t.Fatal(err)
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := slots.take(gone, "a", 1); err == nil {
		t.Error("one tenant got two slots")
	}
	_, err = slots.take(t.Context(), "b", 1)
	if err != nil {
		t.Fatal(err)
	}
	release()
	_, err = slots.take(t.Context(), "a", 1)
	if err != nil {
		t.Fatal(err)
	}
}
