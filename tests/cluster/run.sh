#!/usr/bin/env bash
# Fetch the engines, then run pytest on this folder with the given arguments. ENGINES: flink (default), spark, prism.
#
# Flink's and Beam's servers listen on every interface and ask for no password. So the tests run in
# namespaces of their own, which have no way in or out, and whose processes all end with pytest.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export ENGINES=${ENGINES:-flink}
# With each job Beam uploads its whole class path, 170 MB that this cluster has already, but for what lies
# below folders of these names.
export ENGINE_FILES=${ENGINE_CACHE:-$here/../../.engines}/gradle/wrapper
PRISM=github.com/apache/beam/sdks/v2/go/cmd/prism@v2.78.0

for engine in $ENGINES; do
  folder=$ENGINE_FILES/$engine
  if [ "$engine" = prism ]; then
    mkdir -p "$folder"
    [ -x "$folder/prism" ] || GOBIN=$(cd "$folder" && pwd) go install $PRISM
  elif ! cmp -s "$here/maven/$engine.xml" "$folder/pom.xml"; then
    rm -rf "$folder"
    mvn --batch-mode --quiet --file "$here/maven/$engine.xml" -Dmaven.wagon.http.retryHandler.count=5 \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$folder"
    cp "$here/maven/$engine.xml" "$folder/pom.xml"
  fi
done

exec unshare --map-root-user --net --uts --mount --pid --fork --kill-child --mount-proc \
  pytest "$here" -p no:cacheprovider "$@"
