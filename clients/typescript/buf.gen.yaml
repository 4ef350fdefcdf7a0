version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt:
      - outputServices=grpc-js
      - outputClientImpl=false
      - outputJsonMethods=false
      - outputPartialMethods=false
      - exportCommonSymbols=false
      - useOptionals=messages
      - comments=false
      - annotateFilesWithVersion=false
      - importSuffix=.js
      # Tokens stay below 2^53.
      - forceLong=number
      # A plain object would mistake a label called "__proto__".
      - useMapType=true
      - unrecognizedEnum=false
