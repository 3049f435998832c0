# Says what a pull request does to resources, running jobs, data and cost, in one comment that is kept up to date.
#
# It needs no credentials. To use the real `pulumi preview` as well, set the repository variables
# GCP_WORKLOAD_IDENTITY_PROVIDER, GCP_PREVIEW_SERVICE_ACCOUNT and PULUMI_BACKEND_URL.
# With Pulumi Cloud, set the secret PULUMI_ACCESS_TOKEN in place of that last one.
# A pull request from a fork gets no credentials and no write access: its report is the job's summary.
name: gpuyard preview

on: pull_request

permissions: {}

concurrency:
  group: gpuyard-preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  preview:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    env:
      TRUSTED: ${{ github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the base as its first parent
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m venv .venv && .venv/bin/pip install -r requirements.txt && echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - id: google
        if: env.TRUSTED == 'true' && vars.GCP_PREVIEW_SERVICE_ACCOUNT != ''
        uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.GCP_PREVIEW_SERVICE_ACCOUNT }}
      - if: steps.google.outcome == 'success'
        uses: google-github-actions/setup-gcloud@v2
        with:
          install_components: gke-gcloud-auth-plugin
      - if: steps.google.outcome == 'success'
        uses: pulumi/actions@v6
        with:
          pulumi-version: 3.277.0
      - name: Compare with the base
        env:
          PREVIEW: ${{ steps.google.outcome == 'success' && '--preview' || '' }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        shell: bash
        run: gpuyard diff --base HEAD^ --markdown ${PREVIEW:+"$PREVIEW"} | tee "$RUNNER_TEMP/report.md" "$GITHUB_STEP_SUMMARY" > /dev/null
      - name: Comment
        if: ${{ !cancelled() && env.TRUSTED == 'true' }}
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -s "$RUNNER_TEMP/report.md" ] || exit 0
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- gpuyard -->"))) | .id'
          id=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent -X PATCH "$ISSUES/comments/$id" -F body=@"$RUNNER_TEMP/report.md"
          else
            gh api --silent "$ISSUES/$NUMBER/comments" -F body=@"$RUNNER_TEMP/report.md"
          fi
