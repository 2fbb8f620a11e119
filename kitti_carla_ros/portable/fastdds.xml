<?xml version="1.0" encoding="UTF-8"?>
<!-- Shared memory on this machine, and ordinary UDP beyond it. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <!-- The default segment of 512 kB is smaller than one image, which costs resends. -->
    <transport_descriptor>
      <transport_id>shm</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="kitti_carla" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>shm</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
  <publisher profile_name="kitti_carla_writer" is_default_profile="true">
    <historyMemoryPolicy>PREALLOCATED_WITH_REALLOC</historyMemoryPolicy>
    <!-- Or a writer whose history is full asks for an acknowledgement with every message. -->
    <qos>
      <disable_heartbeat_piggyback>true</disable_heartbeat_piggyback>
    </qos>
    <!-- By default a dropped packet is noticed only after 3 s, and the bridge waits that long. -->
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeatPeriod>
    </times>
  </publisher>
</profiles>
