package lockyard;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertLinesMatch;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Runs the README's example from a new project, against the artifact that has been installed. */
@Timeout(300)
class ConsumerTest {
  private static final String POM =
      """
      <project>
        <modelVersion>4.0.0</modelVersion>
        <groupId>example</groupId>
        <artifactId>example</artifactId>
        <version>1</version>
        <dependencies>%s</dependencies>
      </project>
      """;

  @TempDir Path project;

  @Test
  void readmeExampleRunsFromNewProject() throws Exception {
    Files.writeString(project.resolve("pom.xml"), POM.formatted(readmeBlock("xml")));
    Files.writeString(project.resolve("Example.java"), readmeBlock("java"));
    run(
        Map.of(),
        "mvn",
        "--batch-mode",
        "--quiet",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath",
        "-Dmdep.outputFile=classpath");
    String classpath = Files.readString(project.resolve("classpath"));
    try (TestServer server = new TestServer(project)) {
      String output =
          run(Map.of("LOCKYARD_SERVER", server.address), "java", "-cp", classpath, "Example.java");
      assertLinesMatch(List.of("writing with token \\d+"), output.lines().toList());
    }
  }

  private static String readmeBlock(String language) throws IOException {
    return Files.readString(Path.of("README.md")).split("```" + language + "\n")[1].split("```")[0];
  }

  private String run(Map<String, String> environment, String... command) throws Exception {
    Path output = project.resolve("output");
    ProcessBuilder builder = new ProcessBuilder(command).directory(project.toFile());
    builder.environment().keySet().removeIf(name -> name.startsWith("LOCKYARD_"));
    builder.environment().putAll(environment);
    Process process = builder.redirectErrorStream(true).redirectOutput(output.toFile()).start();
    try {
      assertEquals(0, process.waitFor(), Files.readString(output));
      return Files.readString(output);
    } finally {
      process.destroyForcibly();
    }
  }
}
