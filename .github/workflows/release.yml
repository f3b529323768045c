# Makes and tests the packages for both architectures. For a tag, it attaches them to a draft release,
# which stays private until a maintainer publishes it.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          rustup default stable

      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "bogie-cli").version')
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "The tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version." >&2
            exit 1
          fi

      - name: Make the packages
        run: scripts/package --out target/dist

      - name: Install each package, and run the demo
        run: scripts/test-packages target/dist

      - id: change
        name: Make a change for the Action to verify
        run: |
          git init -q "$RUNNER_TEMP/trial"
          git -C "$RUNNER_TEMP/trial" -c user.name=Trial -c user.email=trial@bogie.invalid commit -q --allow-empty -m Start
          echo hello >"$RUNNER_TEMP/trial/greeting"
          echo "deb=$(realpath target/dist/*.deb)" >>"$GITHUB_OUTPUT"

      - name: Run the Action with the new package
        uses: ./
        with:
          command: verify
          check: test -f greeting
          working-directory: ${{ runner.temp }}/trial
          package: ${{ steps.change.outputs.deb }}

      - uses: actions/upload-artifact@v6
        with:
          name: packages-${{ matrix.runner }}
          path: target/dist/bogie*
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: packages-*
          merge-multiple: true

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum bogie* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "Bogie $GITHUB_REF_NAME" \
            --notes 'CHANGELOG.md lists the changes, and docs/install.md says which file to take.' bogie* SHA256SUMS
