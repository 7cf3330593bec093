package trust

// Frozen: these decide whether a statement is kept.
const (
	// A dismissal lists a hash for each statement that still counts.
	maxRootStatementSize = 16 << 20
	maxStatementSize     = 64 << 10
	maxTopicLength       = 255
)

// What the view accepts from one admission or record.
const (
	MaxNames        = 64
	MaxLabels       = 64
	MaxNetworks     = 64
	MaxHostKeys     = 32
	MaxPorts        = 16
	MaxCertificates = 64

	maxLabelKeyLength   = 63
	maxLabelValueLength = 255
	maxBundleNameLength = 63
)

// MaxRoots bounds the founding list of root keys.
const MaxRoots = 8

// Anyone can make a key and sign with it, so statements whose author has no
// role wait in bounded memory. One that is pushed out comes again by repair.
const (
	maxWaiting      = 4096
	maxWaitingBytes = 4 << 20
)

// A hello carries few credentials, and small ones.
const maxCredentials = 12
