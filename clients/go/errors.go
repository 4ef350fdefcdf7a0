package lockyard

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "lockyard/lockyardv1"
)

// The kinds of [Error], one for each way to react. Test for them with [errors.Is].
var (
	// ErrBusy means that a request was not granted within its [Timeout].
	ErrBusy = errors.New("busy")
	// ErrLeaseLost means that a lease has ended, or may have. Stop the work that it protected.
	ErrLeaseLost = errors.New("lease lost")
	// ErrDeadlock means that a wait was part of a cycle and was ended. Held leases are untouched.
	ErrDeadlock = errors.New("deadlock")
	// ErrUnavailable means that no server, or no database behind it, answered in time.
	ErrUnavailable = errors.New("unavailable")
	// ErrInvalidArgument means that repeating the call will not help. Nothing was changed.
	ErrInvalidArgument = errors.New("invalid argument")
	// ErrNotFound means that there is no such pool or resource.
	ErrNotFound = errors.New("not found")
	// ErrPermissionDenied means that the API key is missing, unknown or not good for this.
	ErrPermissionDenied = errors.New("permission denied")
	// ErrLimitExceeded means that a request is past a limit of size or number.
	ErrLimitExceeded = errors.New("limit exceeded")
)

// Two particular errors of the kind [ErrInvalidArgument].
var (
	// ErrClosed ends the calls of a closed client.
	ErrClosed = failure(ErrInvalidArgument, "the client is closed")
	// ErrReleased is the state of a lease after [Lease.Release].
	ErrReleased = failure(ErrInvalidArgument, "the lease has been released")
)

var errNotUTF8 = failure(ErrInvalidArgument, "names and other text must be valid UTF-8")

// Error is every failure but the end of the caller's context, which gives the context's own error.
type Error struct {
	Kind    error // such as ErrBusy
	Message string
	Holders []Claim // with ErrBusy, the first few
}

func (e *Error) Error() string { return "lockyard: " + e.Kind.Error() + ": " + e.Message }

// Unwrap returns the kind.
func (e *Error) Unwrap() error { return e.Kind }

func failure(kind error, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// messageOf is an error's text without its kind.
func messageOf(err error) string {
	if ours, ok := errors.AsType[*Error](err); ok {
		return ours.Message
	}
	return err.Error()
}

// isGone reports whether an answer about a claim says that it no longer exists.
func isGone(err error) bool {
	return errors.Is(err, ErrLeaseLost) || errors.Is(err, ErrNotFound)
}

var kindOfReason = map[pb.Reason]error{
	pb.Reason_REASON_BUSY:              ErrBusy,
	pb.Reason_REASON_LEASE_LOST:        ErrLeaseLost,
	pb.Reason_REASON_DEADLOCK:          ErrDeadlock,
	pb.Reason_REASON_INVALID_ARGUMENT:  ErrInvalidArgument,
	pb.Reason_REASON_NOT_FOUND:         ErrNotFound,
	pb.Reason_REASON_PERMISSION_DENIED: ErrPermissionDenied,
	pb.Reason_REASON_LIMIT_EXCEEDED:    ErrLimitExceeded,
}

var kindOfCode = map[codes.Code]error{
	codes.InvalidArgument:   ErrInvalidArgument,
	codes.Unimplemented:     ErrInvalidArgument,
	codes.NotFound:          ErrNotFound,
	codes.PermissionDenied:  ErrPermissionDenied,
	codes.Unauthenticated:   ErrPermissionDenied,
	codes.ResourceExhausted: ErrLimitExceeded,
}

// kindOf counts whatever it does not know as an unknown outcome.
func kindOf[K comparable](kinds map[K]error, key K) error {
	if kind, ok := kinds[key]; ok {
		return kind
	}
	return ErrUnavailable
}

func errorOfResult(e *pb.Error) error {
	return &Error{kindOf(kindOfReason, e.Reason), e.Message, claimsOf(e.Holders)}
}

func errorOfStatus(err error) error {
	s := status.Convert(err)
	return &Error{Kind: kindOf(kindOfCode, s.Code()), Message: s.Message()}
}
