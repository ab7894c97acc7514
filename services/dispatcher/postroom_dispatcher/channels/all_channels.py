from postroom_dispatcher.service import notification_channels as notification_channels  # moved
