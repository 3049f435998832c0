// Pulumi's Kubernetes provider. Its own main embeds generated files that its Go module lacks,
// and that only `pulumi import` and `.get()` read.
package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

var version string

func main() { provider.Serve("kubernetes", version, []byte("{}"), nil) }
