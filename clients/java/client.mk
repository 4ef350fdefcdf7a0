JAVA_CLIENT := clients/java
JAVA_BUILT := $(JAVA_CLIENT)/target/classpath
JAVA_SOURCES := $(JAVA_CLIENT)/pom.xml $(wildcard proto/lockyard/v1/*.proto) \
	$(shell find $(JAVA_CLIENT)/src)
MVN := mvn --batch-mode --quiet --file $(JAVA_CLIENT)/pom.xml

.PHONY: proto-java lint-java build-java test-java java-tools

# Maven generates the stubs from proto/ in every build, so they cannot be out of date.
proto-java: | java-tools
	$(MVN) generate-sources

# The compiler's warnings are errors, so building is part of linting.
lint-java: $(JAVA_BUILT)
	$(MVN) spotless:check checkstyle:check

build-java: $(JAVA_BUILT)

# ConsumerTest needs the artifact installed.
test-java: $(VENV) $(JAVA_BUILT)
	$(MVN) jar:jar install:install surefire:test

$(JAVA_BUILT): $(JAVA_SOURCES) | java-tools
	$(MVN) test-compile dependency:build-classpath -Dmdep.outputFile=target/classpath
	touch $@

java-tools:
	@$(call find-or-install,javac,default-jdk-headless)
	@$(call find-or-install,mvn,maven)
