package rpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const acceptRetryDelay = 50 * time.Millisecond

// Accept runs answer for each connection until ctx ends. It then closes the
// listener and the connections, and waits for answer to return.
func Accept(ctx context.Context, listener net.Listener, answer func(net.Conn)) {
	var answering sync.WaitGroup
	defer answering.Wait()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptRetryDelay) // Out of descriptors, most likely.
			continue
		}
		answering.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			answer(conn)
		})
	}
}
