from postroom_dispatcher.channels.adapter_cache import transport_cache

TransportPool = transport_cache  # moved
