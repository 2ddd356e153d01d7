name: Compile
description: Run one job of `cuwheels preflight`, starting from earlier compile results.
inputs:
  job:
    description: The job, as JSON.
    required: true
  published:
    description: Where the wheels and their compile results are published.
    required: true
  from-scratch:
    description: With true, take no compile result from an earlier run.
    required: true
  time-limit:
    description: When to stop, with the work saved.
    required: true
runs:
  using: composite
  steps:
    # A build that timed out has published nothing, so it resumes from its artifact.
    - if: inputs.from-scratch != 'true' && fromJSON(inputs.job).earlier
      uses: actions/download-artifact@v8
      with:
        run-id: ${{ fromJSON(inputs.job).earlier.run }}
        pattern: ${{ fromJSON(inputs.job).earlier.pattern }}
        github-token: ${{ github.token }}
        path: results/earlier
    # Those of this run's shards, and of its earlier attempts, which need the token.
    - uses: actions/download-artifact@v8
      with:
        pattern: results ${{ fromJSON(inputs.job).recipe }} ${{ fromJSON(inputs.job).stack }} *
        github-token: ${{ github.token }}
        path: results/own
    - if: fromJSON(inputs.job).needs_torch
      uses: actions/download-artifact@v8
      with:
        pattern: wheels torch ${{ fromJSON(inputs.job).stack }} *
        github-token: ${{ github.token }}
        path: dist
        merge-multiple: true
    - if: fromJSON(inputs.job).needs_torch
      run: compgen -G 'dist/*/torch-*.whl' || { echo "::error::The stack's torch was not built."; exit 1; }
      shell: bash
    - run: |
        # One by one, so that a damaged file costs only its own results.
        find . -path './results/*.tar' -exec cuwheels cache import {} ';'
        rm -rf results
        mapfile -t arguments < <(jq --raw-output '.arguments[], "--shard=" + (.shard // empty)' <<<"$JOB")
        # A shard that runs out of time has not failed: the next job compiles the rest.
        cuwheels build ${REMOTE_CACHE:+"--remote-cache=$REMOTE_CACHE"} "${arguments[@]}" \
          --pinned-only --time-limit "$TIME_LIMIT" ||
          [[ $? == 75 && ${arguments[-1]} == --shard=* ]]
      shell: bash
      env:
        JOB: ${{ inputs.job }}
        TIME_LIMIT: ${{ inputs.time-limit }}
        REMOTE_CACHE: ${{ inputs.from-scratch != 'true' && inputs.published || '' }}
    - if: ${{ !cancelled() }}
      run: cuwheels cache export results/results.tar
      shell: bash
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: results ${{ fromJSON(inputs.job).recipe }} ${{ fromJSON(inputs.job).stack }} ${{ fromJSON(inputs.job).part }} ${{ github.run_attempt }}
        path: results
        compression-level: 0
        retention-days: 14
    # Also after a failure, which may have come with a later Python.
    - if: ${{ !cancelled() && !fromJSON(inputs.job).shard }}
      uses: actions/upload-artifact@v7
      with:
        name: wheels ${{ fromJSON(inputs.job).recipe }} ${{ fromJSON(inputs.job).stack }} ${{ github.run_attempt }}
        path: |
          dist
          ${{ fromJSON(inputs.job).needs_torch && '!dist/*/torch-*' || '' }}
        if-no-files-found: ignore
        compression-level: 0
        retention-days: 14
