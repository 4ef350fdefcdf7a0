package lockyard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func TestTheReadmesExampleRunsFromANewModule(t *testing.T) {
	readme := must(os.ReadFile("README.md"))
	block := func(language string) []byte {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(readme)[1]
	}
	project := t.TempDir()
	expect(t, os.WriteFile(filepath.Join(project, "main.go"), block("go"), 0o600), nil)
	connect(t)

	script := exec.Command("sh", "-ec", "go mod init consumer\n"+string(block("sh"))+"go run .")
	script.Dir = project
	script.Env = append(os.Environ(), "CHECKOUT="+must(filepath.Abs("../..")), "LOCKYARD_SERVER="+address)
	output, err := script.CombinedOutput()
	if err != nil || !regexp.MustCompile(`writing the report with token [1-9]\d*\n$`).Match(output) {
		t.Fatalf("%v\n%s", err, output)
	}
}
