# It needs no secret and writes nothing to the repository, so pull requests from forks run it too.
name: Models
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      # This checks out the pull request merged into its base, which is therefore HEAD^1.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Keep a checkout of model-bundler in the repository, or name its git URL here.
      - run: pip install ./vendor/model-bundler
      - name: Gate the models
        env:
          # Only people with triage access can set a label.
          ALLOW: ${{ contains(github.event.pull_request.labels.*.name, 'retrained') && 'changed-answers' || '' }}
        run: model-bundler gate --against 'git:HEAD^1' --allow "$ALLOW" --github -o gate.html -o junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            gate.html
            junit.xml
