---
argument_specs:
  main:
    short_description: Load the services up to their limits, and say how much headroom remains
    description:
      - It doubles the number of short requests up to the limit, then the context up to `max-model-len`, and then holds
        both until the time is up. Beyond 4 million tokens in all, further requests are short.
      - It cancels its requests when under 2 GiB is available, when under 6 GiB is and over 1 GiB goes in a second, or
        when swap has grown by 1 GiB while under 8 GiB was available. Its `ending` is then `stopped`. It is `failed` if
        the server died, froze or refused a request, and otherwise `completed`. A server that died is restarted and
        verified.
      - It ends by itself if the controller goes away, and early for a change. Its readings are written every five
        seconds, so they outlast a freeze.
      - >-
        The play fails unless the `ending` is `completed`. vLLM finishes the step that it is in, so a very large
        `max-num-batched-tokens` can still run into the memory guard. The result is saved in
        `.locks/measurements/HOST.yml`.
    options:
      vllm_allow_downtime:
        description: Consent to the load, which crowds out other clients and can bring a server down.
        type: bool
      vllm_soak_service:
        description: One service, in place of each that generates text.
        type: str
        default: ""
      vllm_soak_seconds:
        description: How long each service is loaded, from 5 to 86400.
        type: int
        default: 3600
      vllm_soak_concurrency:
        description: The most requests at once, up to 512. 0 means max-num-seqs up to 128, or 32 if that is unset.
        type: int
        default: 0
      vllm_soak_stop:
        description: End the soak that is under way, and start none.
        type: bool
        default: false
