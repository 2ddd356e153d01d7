name: cuwheels
description: Build and verify CUDA wheels, starting from the compile results of earlier runs.
inputs:
  arguments:
    description: The arguments of `cuwheels build`, quoted as in a shell.
    default: "."
  name:
    description: Names the artifacts. Jobs with the same name share their compile results.
    default: cuwheels
  part:
    description: Tells apart the jobs that have the same name.
    default: ${{ github.job }}-${{ strategy.job-index }}
  time-limit:
    description: When to stop, with the work saved. GitHub cuts a job off after six hours.
    default: 5h20m
  may-pause:
    description: With true, running out of time is no failure, since a later job goes on.
    default: "false"
  wheels:
    description: What to upload as the artifact `wheels NAME PART ATTEMPT`.
    default: dist
  cache:
    description: With true, keep the compile results for later runs in GitHub's cache.
    default: "true"
  earlier-run:
    description: The id of another run whose compile results to start from.
  earlier-artifacts:
    description: A pattern for that run's artifacts.
  remote-cache:
    description: The address of published compile results.
outputs:
  finished:
    description: True, unless the time ran out.
    value: ${{ steps.build.outputs.finished }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - run: sh "$GITHUB_ACTION_PATH/.github/actions/set-up/set-up.sh"
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
    # Outside the checkout, where they would count as source.
    # First the results of whichever job saved last, which may have finished this one's work.
    - id: latest
      if: inputs.cache == 'true'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/results
        key: results ${{ inputs.name }} ${{ inputs.part }} / ${{ github.run_id }} ${{ github.run_attempt }}
        restore-keys: results ${{ inputs.name }}
    # Then this job's own, if that was another job.
    - id: aside
      if: >-
        steps.latest.outputs.cache-matched-key &&
        !startsWith(steps.latest.outputs.cache-matched-key, format('results {0} {1} /', inputs.name, inputs.part))
      run: mv "$RUNNER_TEMP"/results/{results,latest}.tar
      shell: bash
    - if: steps.aside.outcome == 'success'
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/results
        key: results ${{ inputs.name }} ${{ inputs.part }} / ${{ github.run_id }} ${{ github.run_attempt }}
        restore-keys: results ${{ inputs.name }} ${{ inputs.part }} /
    # If they have expired since the run was planned, the build only takes longer.
    - if: inputs.earlier-run
      continue-on-error: true
      uses: actions/download-artifact@v8
      with:
        run-id: ${{ inputs.earlier-run }}
        pattern: ${{ inputs.earlier-artifacts }}
        github-token: ${{ github.token }}
        path: ${{ runner.temp }}/results/earlier
    # Those of this run's earlier jobs, and of its earlier attempts, which need the token.
    - uses: actions/download-artifact@v8
      with:
        pattern: results ${{ inputs.name }} *
        github-token: ${{ github.token }}
        path: ${{ runner.temp }}/results/own
    - id: build
      run: |
        # One by one, so that a damaged file costs only its own results.
        mkdir -p "$RUNNER_TEMP/results"
        find "$RUNNER_TEMP/results" -name '*.tar' -exec cuwheels cache import {} ';'
        rm -r "$RUNNER_TEMP/results"
        # xargs splits the words as a shell would, quotes included, but runs nothing in them.
        words=$(xargs printf '%s\n' <<<"$ARGUMENTS")
        mapfile -t arguments <<<"$words"
        cuwheels build ${REMOTE_CACHE:+"--remote-cache=$REMOTE_CACHE"} "${arguments[@]}" \
          --time-limit "$TIME_LIMIT" && code=0 || code=$?
        echo "finished=$([[ $code == 0 ]] && echo true || echo false)" >>"$GITHUB_OUTPUT"
        [[ $code == 0 || ($code == 75 && $MAY_PAUSE == true) ]]
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        MAY_PAUSE: ${{ inputs.may-pause }}
        REMOTE_CACHE: ${{ inputs.remote-cache }}
        TIME_LIMIT: ${{ inputs.time-limit }}
    - if: ${{ !cancelled() }}
      run: cuwheels cache export "$RUNNER_TEMP/results/results.tar"
      shell: bash
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: results ${{ inputs.name }} ${{ inputs.part }} ${{ github.run_attempt }}
        path: ${{ runner.temp }}/results
        compression-level: 0
        # No whole number of weeks, or they would expire during a weekly run.
        retention-days: 17
    - if: ${{ !cancelled() && inputs.cache == 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/results
        key: results ${{ inputs.name }} ${{ inputs.part }} / ${{ github.run_id }} ${{ github.run_attempt }}
    # Also after a failure, which may have come with a later Python.
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: wheels ${{ inputs.name }} ${{ inputs.part }} ${{ github.run_attempt }}
        path: ${{ inputs.wheels }}
        if-no-files-found: ignore
        compression-level: 0
        retention-days: 14
