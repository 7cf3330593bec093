package restart

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	lockKey = "/trustctl/restart-lock"
	// The lock outlives an agent that dies by this many seconds, which is time
	// for the restart that it began to show in the health checks.
	lockSeconds = 20
)

// A lock is the right to restart one member.
type lock struct {
	client *clientv3.Client
	lease  clientv3.LeaseID
}

// takeLock returns the lock, or else its holder. A node may take it from its own
// earlier self.
func (c *cluster) takeLock(ctx context.Context, endpoints []string) (taken *lock, holder string, err error) {
	client, err := c.connect(endpoints...)
	if err != nil {
		return nil, "", err
	}
	l, self := &lock{client: client}, string(c.Node.Name)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer func() {
		if taken == nil {
			l.release(ctx)
		}
	}()
	lease, err := client.Grant(ctx, lockSeconds)
	if err != nil {
		return nil, "", err
	}
	l.lease = lease.ID
	put := clientv3.OpPut(lockKey, self, clientv3.WithLease(l.lease))
	for _, isFree := range []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(lockKey), "=", 0),
		clientv3.Compare(clientv3.Value(lockKey), "=", self),
	} {
		reply, err := client.Txn(ctx).If(isFree).Then(put).Else(clientv3.OpGet(lockKey)).Commit()
		if err != nil {
			return nil, "", err
		}
		if reply.Succeeded {
			return l.keep()
		}
		for _, held := range reply.Responses[0].GetResponseRange().Kvs {
			holder = fmt.Sprintf("%.253s", held.Value)
		}
	}
	return nil, holder, nil
}

func (l *lock) keep() (*lock, string, error) {
	renewals, err := l.client.KeepAlive(l.client.Ctx(), l.lease)
	if err != nil {
		return nil, "", err
	}
	go func() {
		for range renewals { // The channel only has to be drained.
		}
	}()
	return l, "", nil
}

// release does its best. A lock that stays behind expires. l may be nil.
func (l *lock) release(ctx context.Context) {
	if l == nil {
		return
	}
	if l.lease != 0 {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_, _ = l.client.Revoke(ctx, l.lease)
	}
	l.client.Close()
}

// dropOwnLock releases one that this node took before its agent was restarted.
func (c *cluster) dropOwnLock(ctx context.Context) {
	client, err := c.connect(c.ClientURL)
	if err != nil {
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// If this fails, the lock expires.
	_, _ = client.Txn(ctx).If(clientv3.Compare(clientv3.Value(lockKey), "=", string(c.Node.Name))).Then(clientv3.OpDelete(lockKey)).Commit()
}
