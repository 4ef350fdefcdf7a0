// Delay forwards one loopback port to another, as if across a network of some length.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"syscall"
	"time"
)

type packet struct {
	data []byte
	due  time.Time
}

func main() {
	port := flag.Int("port", 0, "the port to listen on")
	target := flag.Int("target-port", 0, "the port to forward to")
	roundTrip := flag.Duration("round-trip", time.Millisecond, "the delay, half of it in each direction")
	flag.Parse()
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening")
	for {
		near, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		far, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", *target))
		if err != nil {
			log.Fatal(err)
		}
		go forward(near, far, *roundTrip/2)
		go forward(far, near, *roundTrip/2)
	}
}

// forward goes on reading while earlier packets wait, so that delays do not add up.
func forward(from, to net.Conn, delay time.Duration) {
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		buffer := make([]byte, 1<<18)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for each := range packets {
		// An idle Go program rounds time.Sleep up to a whole millisecond.
		for left := time.Until(each.due); left > 0; left = time.Until(each.due) {
			syscall.Nanosleep(new(syscall.NsecToTimespec(left.Nanoseconds())), nil)
		}
		if _, err := to.Write(each.data); err != nil {
			from.Close()
		}
	}
}
