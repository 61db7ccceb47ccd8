# Pushing a tag such as v1.2.0 runs every test, publishes both images, and then moves the major tag that workflows follow.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

concurrency:
  group: release

jobs:
  test:
    name: Test
    uses: ./.github/workflows/ci.yml
    permissions:
      contents: read

  image:
    name: Image for CUDA ${{ matrix.cuda }}
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write # to publish the image
    strategy:
      matrix:
        include:
          - {cuda: "13.0", suffix: ""}
          - {cuda: "12.8", suffix: -cuda12.8}
    env:
      CUDA: ${{ matrix.cuda }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Make room for the CUDA wheels
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build
        run: |
          docker build --tag release --build-arg "CUDA=$CUDA" --build-arg "NAME=ghcr.io/${GITHUB_REPOSITORY,,}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
      - name: Try it on the CPU
        run: |
          test "$(docker run --rm release --version)" = "gpu-repro ${GITHUB_REF_NAME#v}"
          docker run --rm --entrypoint python release -c \
            "import torch, torchvision, triton; assert torch.version.cuda == '$CUDA', torch.version.cuda"
          docker run --rm --volume "$PWD/examples/recommender:/work" release check
      - name: Publish
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for tag in "$GITHUB_REF_NAME" "${GITHUB_REF_NAME%%.*}"; do
            docker tag release "$image:$tag$SUFFIX"
            docker push "$image:$tag$SUFFIX"
          done
          docker inspect --format "CUDA $CUDA: {{index .RepoDigests 0}}" release >>"$GITHUB_STEP_SUMMARY"

  major-tag:
    name: Move the major tag
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write # to move the tag
    steps:
      - name: Point it at this release
        env:
          # GitHub can refuse the job's own token if the workflows differ between the commits. No `permissions` key
          # allows that, so RELEASE_TOKEN may hold a token with write access to contents and workflows.
          GH_TOKEN: ${{ secrets.RELEASE_TOKEN || github.token }} # zizmor: ignore[secrets-outside-env] optional
        run: |
          major=${GITHUB_REF_NAME%%.*}
          trap 'echo "::error::$major was not moved. Set the secret RELEASE_TOKEN and run this job again, or run: git push --force origin $GITHUB_SHA:refs/tags/$major"' ERR
          if gh api --silent "repos/$GITHUB_REPOSITORY/git/ref/tags/$major"; then
            gh api --method PATCH "repos/$GITHUB_REPOSITORY/git/refs/tags/$major" -f "sha=$GITHUB_SHA" -F force=true
          else
            gh api "repos/$GITHUB_REPOSITORY/git/refs" -f "ref=refs/tags/$major" -f "sha=$GITHUB_SHA"
          fi
