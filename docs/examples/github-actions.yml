# Copy to .github/workflows/. docs/teams.md says what to set up first.
name: Batchyard

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write # sign in to Azure by OIDC, with no stored credential

env:
  ARM_USE_OIDC: "true"
  ARM_CLIENT_ID: ${{ vars.AZURE_CLIENT_ID }}
  ARM_TENANT_ID: ${{ vars.AZURE_TENANT_ID }}
  ARM_SUBSCRIPTION_ID: ${{ vars.AZURE_SUBSCRIPTION_ID }}
  PULUMI_PYTHON_CMD: ${{ github.workspace }}/.venv/bin/python

jobs:
  pulumi:
    # A fork's pull request gets no token.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      max-parallel: 1 # dev first; a failure there cancels prod
      matrix:
        stack: [vision-dev, vision-prod]
    environment: ${{ matrix.stack }}
    concurrency: ${{ matrix.stack }}-${{ github.ref }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Batchyard
        run: |
          python -m venv .venv
          .venv/bin/pip install -r requirements.txt
      - name: Validate
        run: .venv/bin/batchyard validate --stack "$STACK"
        env:
          STACK: ${{ matrix.stack }}
      - name: Preview a pull request, or deploy a merge
        uses: pulumi/actions@v7
        with:
          command: ${{ github.event_name == 'push' && 'up' || 'preview' }}
          stack-name: ${{ matrix.stack }}
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
