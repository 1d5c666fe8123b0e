name: Model size
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  size:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Keep a checkout of model-bundler in the repository, or name its git URL here.
      - run: pip install ./vendor/model-bundler pytest
      - run: python build_models.py
      - run: model-bundler size -o size.md
      - name: Comment, also when a budget is broken
        if: ${{ !cancelled() && hashFiles('size.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file size.md --edit-last --create-if-none
      - run: pytest
