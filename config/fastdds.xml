<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS settings for large images. The stock shared-memory segment is smaller than one 720p frame, so
     best-effort frames are lost. The sender's segment is the one that counts: give the camera driver this
     file too (docs/node.md). It adds no network transport, so ROS's own settings decide the discovery range. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
